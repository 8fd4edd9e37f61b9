"""A column of names, such as each image's class, kept as small integers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

BLANK = -1


@dataclass(frozen=True, eq=False)
class Names:
    """One name or none for each row. String operations run once for each distinct name."""

    codes: NDArray[np.int64]
    """Each row's index into `distinct`, or BLANK."""
    distinct: tuple[str, ...]
    """Every name that occurs, once."""

    @classmethod
    def of(cls, names: Iterable[str | None]) -> "Names":
        """Encode the name of each row. An empty one is blank."""
        places: dict[str, int] = {}
        codes = (places.setdefault(name, len(places)) if name else BLANK for name in names)
        return cls(np.fromiter(codes, np.int64), tuple(places))

    @classmethod
    def repeated(cls, name: str | None, count: int) -> "Names":
        if not name or not count:
            return cls(np.broadcast_to(np.int64(BLANK), count), ())
        return cls(np.broadcast_to(np.int64(0), count), (name,))

    @classmethod
    def joined(cls, parts: Sequence["Names"]) -> "Names":
        """Put columns one below the other."""
        every_name = cls.of(name for part in parts for name in part.distinct)
        starts = np.cumsum([0, *(len(part.distinct) for part in parts)])
        rows = [
            np.where(part.given, part.codes + start, BLANK)
            for part, start in zip(parts, starts, strict=False)
        ]
        return every_name.take(np.concatenate(rows))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> str | None:
        code = self.codes[row]
        return None if code == BLANK else self.distinct[code]

    def __iter__(self) -> Iterator[str | None]:
        return map((*self.distinct, None).__getitem__, self.codes.tolist())

    @property
    def given(self) -> NDArray[np.bool_]:
        """Which rows have a name."""
        return self.codes != BLANK

    def take(self, rows: NDArray[np.integer]) -> "Names":
        """Select rows by their indices. The index BLANK gives a blank."""
        # Here and below, the extra last entry is the one that BLANK picks.
        codes = np.append(self.codes, BLANK)[rows]

        # Names that no selected row has are dropped, and the others are renumbered.
        occurs = np.bincount(codes + 1, minlength=len(self.distinct) + 1)[1:] > 0
        new_codes = np.append(np.cumsum(occurs) - 1, BLANK)
        distinct = tuple(self.distinct[code] for code in np.flatnonzero(occurs).tolist())
        return Names(new_codes[codes], distinct)

    def renamed(self, rename: Callable[[str], str | None]) -> "Names":
        return Names.of(map(rename, self.distinct)).take(self.codes)

    def matching(self, test: Callable[[str], object]) -> NDArray[np.bool_]:
        """Tell which rows have a name that passes `test`."""
        return np.array([*(bool(test(name)) for name in self.distinct), False])[self.codes]

    def replaced(self, where: NDArray[np.bool_], other: "Names | str | None") -> "Names":
        """Take the rows that `where` marks from another column, or give them all one name."""
        if not where.any():
            return self
        if not isinstance(other, Names):
            other = Names.repeated(other, len(self))
        # In the joined column, a row of `other` lies `len(self)` after the same row of `self`.
        rows = np.arange(len(self))
        return Names.joined([self, other]).take(np.where(where, rows + len(self), rows))

    def filled(self, other: "Names | str | None") -> "Names":
        """Fill the blank rows from another column, or with one name."""
        return self.replaced(~self.given, other)

    def pairs(self, other: "Names") -> dict[tuple[str, str], int]:
        """Count the rows of each pair of names that occurs in two columns."""
        both = self.given & other.given
        width = len(other.distinct)
        # Each pair of codes becomes one integer, so that `np.unique` can count the pairs.
        keys, counts = np.unique(self.codes[both] * width + other.codes[both], return_counts=True)
        return {
            (self.distinct[key // width], other.distinct[key % width]): count
            for key, count in zip(keys.tolist(), counts.tolist(), strict=True)
        }

    def determines(self, other: "Names") -> bool:
        """Tell whether rows that share a name here never have different names in `other`."""
        both = self.given & other.given
        # For each name here, keep any one code of `other`. All its rows must then have that code.
        one_of_each = np.zeros(len(self.distinct), np.int64)
        one_of_each[self.codes[both]] = other.codes[both]
        return bool((one_of_each[self.codes[both]] == other.codes[both]).all())

    def repeats(self) -> bool:
        """Tell whether there are several names, and at least one of them occurs twice."""
        return 1 < len(self.distinct) < int(self.given.sum())
