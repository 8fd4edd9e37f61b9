"""The options of `push`."""

from typing import Annotated, TypedDict

from trunkhub.core.files import PathLike
from trunkhub.core.keywords import Keyword


class PushOptions(TypedDict, total=False):
    """The keyword arguments of `push`."""

    public: Annotated[bool, Keyword(False)]
    """Let anybody see the repository. Without this, a public one is refused."""
    tag: Annotated[str | None, Keyword(None)]
    """A name for the commit. A tag never moves."""
    dry_run: Annotated[bool, Keyword(False)]
    """Only say what would go. This needs no token and sends nothing."""
    license: Annotated[str | None, Keyword(None, metavar="ID")]
    """The Hub's identifier of the weights' licence, such as `apache-2.0`."""
    catalog: Annotated[PathLike | None, Keyword(None, metavar="FILE", cli_type=str | None)]
    """A catalog file in which to register the model, pinned to its commit and hash."""
    message: Annotated[str | None, Keyword(None)]
    """The commit's message."""
