"""Loader workers that do not run the caller's script again."""

import sys
from types import ModuleType
from typing import Any, TypeVar

from torch.utils.data import DataLoader

T = TypeVar("T")


class Loader(DataLoader[T]):
    """A `DataLoader` that needs no `if __name__ == "__main__"` guard around it.

    Where workers are not forked (macOS, Windows, Python 3.14), `multiprocessing` has each import
    the main script. Ours need nothing from it, so it is hidden while they start.
    """

    def __iter__(self) -> Any:
        script = sys.modules["__main__"]
        if self.num_workers:
            sys.modules["__main__"] = ModuleType("__main__")
        try:
            return super().__iter__()
        finally:
            sys.modules["__main__"] = script
