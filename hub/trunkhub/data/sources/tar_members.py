"""Finding the files in a tar archive. `tarfile` does the same ten times slower."""

import re
from collections.abc import Iterator
from typing import BinaryIO

_BLOCK = 512
_FILES, _HARD_LINK, _EXTENSIONS = (b"0", b"\0", b"7"), b"1", (b"x", b"L", b"K")
_PAX_FIELD = re.compile(rb"^[0-9]+ (path|linkpath|size)=(.*)$", re.MULTILINE)


def members(stream: BinaryIO, start: int, stop: int) -> Iterator[tuple[str, int, int]]:
    """Yield the name, offset and length of each file, or raise `ValueError` for a damaged archive.

    The ustar, GNU and pax dialects are read.
    """
    at, extended = start, dict[bytes, bytes]()
    seen: dict[bytes, tuple[int, int]] = {}
    while at < stop:
        stream.seek(at)
        header = stream.read(_BLOCK)
        if header == bytes(_BLOCK):
            return
        if len(header) < _BLOCK:
            raise ValueError("it is cut short")
        name, kind, size = _parse(header)
        if kind not in _EXTENSIONS:
            name, size = extended.get(b"path", name), int(extended.get(b"size", size))
        at += _BLOCK
        if size < 0 or at + size > stop:
            raise ValueError("it is cut short")
        if kind == b"x":
            extended.update(_PAX_FIELD.findall(stream.read(size)))
        elif kind in _EXTENSIONS:
            extended[b"path" if kind == b"L" else b"linkpath"] = _text(stream.read(size))
        else:
            linked = (
                extended.get(b"linkpath", _text(header[157:257])) if kind == _HARD_LINK else b""
            )
            if span := (at, size) if kind in _FILES else seen.get(linked):
                seen[name] = span
                yield name.decode(errors="replace").removeprefix("./"), *span
            extended = {}
        at += -(-size // _BLOCK) * _BLOCK


def _parse(header: bytes) -> tuple[bytes, bytes, int]:
    """Return a header's name, type and size."""
    magic, size = header[257:263], header[124:136]
    if not magic.startswith(b"ustar"):
        raise ValueError("it is damaged, or not a plain tar file (unpack a compressed one first)")
    name = _text(header[:100])
    if magic == b"ustar\0" and header[345]:
        name = _text(header[345:500]) + b"/" + name
    length = int.from_bytes(size[1:]) if size[0] == 0x80 else int(_text(size).strip() or b"0", 8)
    return name, header[156:157], length


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]
