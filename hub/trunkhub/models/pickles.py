"""Reads a pickle without running it: every class and function that it names becomes a stub.

An allow-list of real callables would have to grow with every checkpoint, and each addition could
be misused. Here nothing is imported and nothing is called, so an unknown class costs nothing.
"""

import pickle
from collections.abc import Iterable
from typing import IO, Any, ClassVar, NamedTuple, Self


class Inert:
    """What a pickle would have built, as the arguments, state and items that it was given."""

    name: ClassVar[str] = ""
    args: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        instance.args = args
        instance.state = None
        instance.items = {}
        return instance

    def __call__(self, *args: Any) -> "Inert":
        return Inert(*args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def extend(self, values: Iterable[Any]) -> None:
        for value in values:
            self.append(value)

    def append(self, value: Any) -> None:
        self.items[len(self.items)] = value

    add = append


class StorageRef(NamedTuple):
    """Where torch put a tensor's bytes."""

    kind: str
    """The storage's class, such as `FloatStorage`."""
    key: str
    length: int


class InertUnpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, encoding="latin1")  # which decodes any Python 2 string
        self.storages: dict[str, StorageRef] = {}
        self._classes: dict[str, type[Inert]] = {}

    def find_class(self, module: str, name: str) -> type[Inert]:
        full_name = f"{module}.{name}"
        if full_name not in self._classes:
            self._classes[full_name] = type("Inert", (Inert,), {"name": full_name})
        return self._classes[full_name]

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] == "module":  # the old format adds a module's source code to its class
            return saved[1]
        _, kind, key, _, length, *view = saved
        if any(view):
            raise pickle.UnpicklingError("it holds storage views, from before torch 0.4")
        storage = StorageRef(kind.name.rpartition(".")[2], str(key), int(length))
        return self.storages.setdefault(storage.key, storage)
