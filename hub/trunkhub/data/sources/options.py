"""The DATA options that say how a source is read, and the error that asks for one."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace

from trunkhub.data.spec import Spec
from trunkhub.errors import InputError

NONE = "none"
"""The value of `::label` or `::group` that asks for no such column."""


@dataclass(frozen=True)
class SourceOptions:
    """What the user has said about a source. `docs/data.md` describes each option."""

    label: str | None = None
    group: str | None = None
    folders: str | None = None
    encoding: str | None = None

    @classmethod
    def of(cls, spec: Spec) -> "SourceOptions":
        encoding = spec.last("encoding")
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            remedy = "write one such as cp1251 or gbk"
            raise InputError(f"encoding={encoding} is unknown; {remedy}") from None
        return cls(
            label=spec.last("label"),
            group=spec.last("group"),
            folders=spec.last("folders"),
            encoding=encoding,
        )

    def refuse_columns(self, source: object) -> None:
        """Refuse the options that name a column, for a source that has none."""
        for option, value in (("label", self.label), ("group", self.group)):
            if value not in (None, NONE):
                raise InputError(
                    f"::{option}={value} does not apply to {source}, which has no columns"
                )

    def refuse_folders(self, source: object) -> None:
        if self.folders is not None:
            raise InputError(
                f"::folders={self.folders} does not apply to {source}, which has no class folders"
            )


class UnclearDataError(InputError):
    """A source can be read in several ways, and only its owner knows which is right.

    Args:
        found: What was found, in words.
        choices: Each way to settle it, with its effect. A choice is either options to append,
            such as `::label=dx`, or another source.
    """

    def __init__(self, found: str, choices: Mapping[str, str] | None = None) -> None:
        super().__init__(found)
        self.choices = dict(choices or {})

    def for_data(self, spec: Spec) -> "UnclearDataError":
        """Return the error with every choice spelled out as a DATA string."""
        lines = [f"{self}. Give one of these as the data:"]
        for choice, effect in self.choices.items():
            data = f"{spec}{choice}" if choice.startswith("::") else replace(spec, source=choice)
            lines.append(f"  {shlex.quote(str(data))}  {effect}")
        return UnclearDataError("\n".join(lines), self.choices)
