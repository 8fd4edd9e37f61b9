"""The options of `serve`."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from trunkhub.core.hardware import Device
from trunkhub.core.keywords import Keyword

KEY_VARIABLE = "TRUNKHUB_API_KEY"


class ServeOptions(TypedDict, total=False):
    """The keyword arguments of `serve`."""

    host: Annotated[str, Keyword("127.0.0.1")]
    """The address to listen on. Any but loopback needs a key in `TRUNKHUB_API_KEY`."""
    port: Annotated[int, Keyword(8000)]
    """The port; 0 takes a free one."""
    threshold: Annotated[float | None, Keyword(None)]
    """The least score of a known image; by default the model's own."""
    device: Annotated[Device, Keyword("auto")]
    """Where to compute; `auto` prefers a GPU."""
    queue_size: Annotated[int, Keyword(64)]
    """The most requests that have arrived whole and await their answer. Further ones get 429."""
    max_megabytes: Annotated[float, Keyword(48.0)]
    """The largest body of a request. A larger one gets 413."""
    max_megapixels: Annotated[float, Keyword(65.0)]
    """The largest image. A larger one gets 413."""
    client_timeout: Annotated[float, Keyword(60.0, metavar="SECONDS")]
    """How long a client may take to send a request's headers, to send its body, and to read the
    answer."""
    cors_origins: Annotated[
        Sequence[str] | None, Keyword(None, "--cors-origin", "URL", list[str] | None)
    ]
    """A site whose pages may call the service, such as `https://shop.example`; by default none."""
