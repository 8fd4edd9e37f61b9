"""The options of `serve`."""

from typing import Annotated, TypedDict

from trunkhub.hardware import Device
from trunkhub.keywords import Keyword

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
    """The most requests in progress. Further ones get 429."""
    max_megabytes: Annotated[float, Keyword(32.0)]
    """The largest body of a request. A larger one gets 413."""
    max_megapixels: Annotated[float, Keyword(50.0)]
    """The largest image. A larger one gets 413."""
