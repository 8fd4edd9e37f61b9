"""The error of this layer."""

from trunkhub.core.errors import TrunkhubError


class ExportError(TrunkhubError):
    """A model that cannot be exported, or an export that fails its check. No file is left."""
