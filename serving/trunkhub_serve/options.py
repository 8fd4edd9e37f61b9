"""The options of the commands that put a model to work."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from trunkhub.core.files import PathLike
from trunkhub.core.hardware import Device
from trunkhub.core.keywords import Keyword
from trunkhub.core.sizes import CropMode
from trunkhub_export.options import Precision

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


class PredictOptions(TypedDict, total=False):
    """The keyword arguments of `predict`."""

    top: Annotated[int, Keyword(5, metavar="K")]
    """How many classes to list for each image."""
    threshold: Annotated[float | None, Keyword(None)]
    """The least score of a known image; by default the model's own, if it has one."""
    split: Annotated[str | None, Keyword(None)]
    """`train`, `val` or `test`; by default every image."""
    out: Annotated[PathLike | None, Keyword(None, metavar="FILE", cli_type=str | None)]
    """A `.csv` or `.parquet` file to stream the predictions to, in place of showing them."""
    explain: Annotated[PathLike | None, Keyword(None, metavar="DIR", cli_type=str | None)]
    """A folder in which to write a heat map over each image, of the evidence for its class. Each
    takes 50 passes through the model."""
    skip_unreadable: Annotated[bool, Keyword(False)]
    """Leave out, with a warning, images that cannot be decoded."""
    device: Annotated[Device, Keyword("auto")]
    """Where to compute; `auto` prefers a GPU."""


class SearchOptions(TypedDict, total=False):
    """The keyword arguments of `search`."""

    top: Annotated[int, Keyword(5, metavar="K")]
    """How many matches each image gets."""
    split: Annotated[str | None, Keyword(None)]
    """`train`, `val` or `test`; by default every image."""
    html: Annotated[PathLike | None, Keyword(None, metavar="FILE", cli_type=str | None)]
    """A page to write, which shows each query beside its matches."""
    skip_unreadable: Annotated[bool, Keyword(False)]
    """Leave out, with a warning, images that cannot be decoded."""
    device: Annotated[Device, Keyword("auto")]
    """Where to compute; `auto` prefers a GPU."""


class BuildOptions(TypedDict, total=False):
    """The keyword arguments of `build_gallery`."""

    split: Annotated[str | None, Keyword(None)]
    """`train`, `val` or `test`; by default every image."""
    crop_mode: Annotated[CropMode | None, Keyword(None)]
    """`center`, `squash` or `border`; by default the model's own, or `squash` if that would cut the
    ends off wide images."""
    skip_unreadable: Annotated[bool, Keyword(False)]
    """Leave out, with a warning, images that cannot be decoded."""
    device: Annotated[Device, Keyword("auto")]
    """Where to compute; `auto` prefers a GPU."""
    precision: Annotated[Precision, Keyword("auto")]
    """`auto` takes `bf16` if that is faster and keeps a cosine of 0.999 on these images, and `fp32`
    never does. The gallery keeps to the choice."""


class AddOptions(TypedDict, total=False):
    """The keyword arguments of `add_to_gallery`."""

    label: Annotated[str | None, Keyword(None, metavar="NAME")]
    """The class of all these images; by default each one's own, if it has one."""
    split: Annotated[str | None, Keyword(None)]
    """`train`, `val` or `test`; by default every image."""
    skip_unreadable: Annotated[bool, Keyword(False)]
    """Leave out, with a warning, images that cannot be decoded."""
    device: Annotated[Device, Keyword("auto")]
    """Where to compute; `auto` prefers a GPU."""


class RemoveOptions(TypedDict, total=False):
    """The keyword arguments of `remove_from_gallery`."""

    label: Annotated[str | None, Keyword(None, metavar="NAME")]
    """The class to remove, with all its images."""
    path: Annotated[PathLike | None, Keyword(None, metavar="PATH", cli_type=str | None)]
    """The image to remove: its path as `search` prints it, or its original file."""
