"""The DATA options that say how a source is read, and the error that asks for one."""

import fnmatch
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from trunkhub.core.errors import InputError
from trunkhub.data.listing import Listing
from trunkhub.data.spec import Spec

NONE = "none"
"""The value of `::label` or `::group` that asks for no such column."""
NO_LABELS = {f"::label={NONE}": "reads the images without labels, to embed them"}


class Exclusions:
    """The patterns of `::exclude`. One matches a file's path, its name, or a folder above it."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self._tests = {}
        for pattern in patterns:
            plain = pattern.removeprefix("./").strip("/").replace("**/", "")
            self._tests[pattern] = re.compile(fnmatch.translate(f"*/{plain}/*")).match
        self._unmatched = set(self._tests)

    def __bool__(self) -> bool:
        return bool(self._tests)

    def matches(self, path: str) -> bool:
        matching = [pattern for pattern, test in self._tests.items() if test(f"/{path}/")]
        self._unmatched.difference_update(matching)
        return bool(matching)

    def applied_to(self, listing: Listing) -> Listing:
        if not self:
            return listing
        return listing.take(np.flatnonzero([not self.matches(path) for path in listing.paths]))

    def check_all_matched(self) -> None:
        """A misspelt pattern would let in what it was meant to keep out."""
        if self._unmatched:
            raise InputError(f"::exclude={min(self._unmatched)} matches no file; mend or drop it")


@dataclass(frozen=True)
class SourceOptions:
    """What the user has said about a source. `docs/data.md` describes each option."""

    image: str | None = None
    label: str | None = None
    group: str | None = None
    folders: str | None = None
    multilabel: str | None = None
    encoding: str | None = None
    exclusions: Exclusions = field(default_factory=Exclusions)
    has_domains: bool = False
    """Whether an option names a domain, and so says that there are some."""

    @classmethod
    def of(cls, spec: Spec) -> "SourceOptions":
        encoding = spec.last("encoding")
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            remedy = "write one such as cp1251 or gbk"
            raise InputError(f"encoding={encoding} is unknown; {remedy}") from None
        multilabel = spec.last("multilabel")
        if multilabel not in (None, "combine", "skip"):
            raise InputError(f"multilabel={multilabel} must be combine or skip")
        return cls(
            image=spec.last("image"),
            label=spec.last("label"),
            group=spec.last("group"),
            folders=spec.last("folders"),
            multilabel=multilabel,
            encoding=encoding,
            exclusions=Exclusions(value for key, value in spec.options if key == "exclude"),
            has_domains=bool(spec.last("domains") or spec.last("test_domain")),
        )

    def refuse_columns(self, source: object) -> None:
        """Refuse the options that name a column, for a source that has none."""
        for option, value in (("image", self.image), ("label", self.label), ("group", self.group)):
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
        problem: What was found, in words.
        choices: Each way to settle it, with its effect. A choice is either options to append,
            such as `::label=dx`, or another source.
    """

    def __init__(self, problem: str, choices: Mapping[str, str] | None = None) -> None:
        super().__init__(problem)
        self.choices = dict(choices or {})

    def for_data(self, spec: Spec) -> "UnclearDataError":
        """Return the error with every choice spelled out as a DATA string."""
        sentence = str(self) if str(self).endswith("?") else f"{self}."
        lines = [f"{sentence} Give one of these as the data:"]
        for choice, effect in self.choices.items():
            data = f"{spec}{choice}" if choice.startswith("::") else replace(spec, source=choice)
            lines.append(f"  {shlex.quote(str(data))}  {effect}")
        return UnclearDataError("\n".join(lines), self.choices)
