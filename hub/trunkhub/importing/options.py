"""The options of `import_checkpoint`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypedDict

from trunkhub.core.keywords import Keyword
from trunkhub.core.sizes import SizeLike

_Channels = tuple[float, float, float] | None


class ImportOptions(TypedDict, total=False):
    """The keyword arguments of `import_checkpoint`."""

    arch: Annotated[str | None, Keyword(None)]
    """The timm architecture; with a tag, its preprocessing too. A catalog name implies it."""
    method: Annotated[str | None, Keyword(None)]
    """Whose checkpoint this is. It picks among copies and sets the preprocessing."""
    prefix: Annotated[str | None, Keyword(None)]
    """Where the backbone lies, if there are several. The path's end is enough."""
    head: Annotated[bool, Keyword(False)]
    """Keep the linear classifier too. Without this it is dropped like any projector."""
    model_args: Annotated[
        Mapping[str, Any] | None, Keyword(None, metavar="JSON", cli_type=str | None)
    ]
    """Arguments for the architecture."""
    image_size: Annotated[SizeLike | None, Keyword(None, metavar="N|HxW", cli_type=str | None)]
    """The input's side, or its height and width, if not the usual one. Position embeddings are
    resampled."""
    mean: Annotated[Sequence[float] | None, Keyword(None, metavar="R G B", cli_type=_Channels)]
    """The three channel means, if not the method's or ImageNet's."""
    std: Annotated[Sequence[float] | None, Keyword(None, metavar="R G B", cli_type=_Channels)]
    """Likewise the deviations."""
