"""The installed version, of the whole product or else of the runtime."""

from importlib.metadata import PackageNotFoundError, version

try:
    __version__ = version("trunkhub")
except PackageNotFoundError:
    __version__ = version("trunkhub-runtime")
