"""What each column of a manifest means, by its heading or else by its values."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from trunkhub.console import log
from trunkhub.data.listing import NO_SPLIT, split_name
from trunkhub.data.sources.columns import (
    as_flag,
    find_columns,
    find_flags,
    find_identifiers,
    is_repeated,
    split_of_flags,
)
from trunkhub.data.sources.options import SourceOptions
from trunkhub.errors import InputError

Record = dict[str, str | None]
"""The values of one row by role: path, label, split, domain and group."""
Row = Sequence[str | None]


class Roles:
    """Turns rows into records. `sample` holds some of them."""

    def __init__(
        self, header: Sequence[str], sample: Iterable[Row], file: Path, options: SourceOptions
    ) -> None:
        self._header, self._file = header, file
        self.columns = columns = find_columns(header, options)
        for at in columns.values():
            if is_repeated(header, at):
                raise InputError(f"{file} has two columns called {header[at]!r}; rename one")
        others = [at for at, heading in enumerate(header) if heading and at not in columns.values()]
        rows = list(sample) if others else []
        self._others = {at: [v for row in rows if row[at:] and (v := row[at])] for at in others}
        self._identifiers = find_identifiers(header, columns)
        self._named: int | None = None
        self._flags: dict[str, int] = {}
        self._one_hot: list[int] = []
        self._has_warned = False
        if "split" not in columns:
            self._find_split()

    def guess_label(self) -> None:
        """Without a heading that says so, the label is the only other column, or one-hot ones."""
        header, others, name = self._header, self._others, self._file.name
        if "label" in self.columns or not others:
            return
        binary = [at for at in others if self._is_binary(at)]
        if len(others) == 1:
            self.columns["label"] = at = next(iter(others))
            log.info("%s: taking the column %r as the label", name, header[at])
        elif len(binary) == len(others):
            self._one_hot = binary
            log.info(
                "%s: taking %d one-hot columns as the classes; ::label= names a single one",
                name,
                len(binary),
            )
        else:
            names = ", ".join(header[at] for at in others)
            log.warning("%s has no label column; add ::label=COLUMN with one of %s", name, names)

    def __call__(self, row: Row) -> Record:
        cells = [*row, *[None] * (len(self._header) - len(row))]
        record = {role: cells[at] for role, at in (self.columns | self._identifiers).items()}
        if self._named is not None and (value := cells[self._named]):
            record["split"] = _split_in(value)
        if self._flags:
            record["split"] = split_of_flags(
                {split: cells[at] for split, at in self._flags.items()}
            )
        if self._one_hot:
            marked = [self._header[at] for at in self._one_hot if as_flag(cells[at])]
            record |= {"label": marked[0]} if len(marked) == 1 else {"split": NO_SPLIT}
            if len(marked) != 1 and not self._has_warned:
                self._has_warned = True
                message = "%s marks %d classes for %s; images without exactly one are in no split"
                log.warning(message, self._file.name, len(marked), record["path"])
        return record

    def _find_split(self) -> None:
        named = [at for at, values in self._others.items() if _are_splits(set(values))]
        binary = {self._header[at]: at for at in self._others if self._is_binary(at)}
        values = {heading: self._others[at] for heading, at in binary.items()}
        flags = find_flags(values, split_name(self._file.parent.name) or self._file.name)
        if "label" not in self.columns and len(binary) > len(flags):
            # Among one-hot columns, a bare "train" is a class.
            flags = {split: heading for split, heading in flags.items() if not split_name(heading)}
        if named:
            self._named = named[0]
        else:
            self._flags = {split: binary[heading] for split, heading in flags.items()}
        for at in named[:1] or self._flags.values():
            del self._others[at]
            message = "%s: taking the splits from the column %r; ::splits=sampled ignores them"
            log.info(message, self._file.name, self._header[at])

    def _is_binary(self, at: int) -> bool:
        return bool(self._others[at]) and None not in map(as_flag, self._others[at])


def _are_splits(values: set[str]) -> bool:
    splits = set(map(_split_in, values))
    return len(values) <= 5 and "train" in splits and bool({"val", "test"} & splits)


def _split_in(value: str) -> str:
    """Read such values as `Training` and `PublicTest`. Any other is in no split."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", value)
    return next(filter(None, map(split_name, words)), NO_SPLIT) if len(words) < 3 else NO_SPLIT
