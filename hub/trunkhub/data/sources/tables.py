"""Reading a table that lists images into columns of text, however it was saved."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from trunkhub.core.errors import InputError
from trunkhub.data.images import has_image_suffix
from trunkhub.data.sources.cells import Row, json_rows, parquet_rows, sheet_rows
from trunkhub.data.sources.columns import find_columns, names_images
from trunkhub.data.sources.finding import ImageFinder, clean_path
from trunkhub.data.sources.options import SourceOptions, UnclearDataError
from trunkhub.data.sources.text import read_text
from trunkhub.data.sources.tree import SHEET_SUFFIXES, stem_of
from trunkhub.formats.rows import without_formula_guard

_ALIGNED = "  "
_SEPARATORS = (",", "\t", ";", "|", _ALIGNED, " ")
_TOP_ROWS = 100
# Code fences, rules and comments. A line that could be a row or a header of several columns stays.
_REMARK = re.compile(r"^(```\w*|[-=|: ]{3,}|(#|//) [^,;|\t\n]*)$", re.MULTILINE)


@dataclass(frozen=True)
class Table:
    file: Path
    sheet: str
    """The name of a workbook's sheet; otherwise empty."""
    headings: list[str]
    """The header, or the numbers from 1 if there is none."""
    has_header: bool
    image_column: int
    columns: list[list[str]]
    lines: list[int]
    """Each row's line in the file."""

    def where(self, row: int) -> str:
        return f"{self.file}, line {self.lines[row]}"


@dataclass(frozen=True)
class _Layout:
    """One way to divide a file into cells, and the columns that then name images."""

    way: str
    """The separator; empty for a format that has cells of its own."""
    top: list[Row]
    """The first rows of the file, divided in that way."""
    is_image: Callable[[str], bool]
    images: Counter[int]
    """How many different images each column names within `top`."""

    def rank(self) -> tuple[int, bool]:
        """More images are better, and then rows that all divide into the same several cells."""
        widths = {len(cells) for _, cells in self.top if any(map(self.is_image, cells))}
        return max(self.images.values()), len(widths) == 1 and min(widths) > 1


def read_tables(file: Path, finder: ImageFinder, options: SourceOptions) -> list[Table]:
    """Return the table in a file, or one for each sheet, if it lists images."""
    suffix = file.suffix.lower()
    if suffix in SHEET_SUFFIXES:
        sheets = sheet_rows(file)
    elif suffix == ".parquet":
        sheets = {"": parquet_rows(file)}
    else:
        text = _REMARK.sub("", read_text(file, options.encoding))
        if not re.match(r"\s*(\[\s*)?\{", text):
            return _read_separated(text, file, finder, options)
        sheets = {"": json_rows(text, file, options)}
    tables = []
    for sheet, rows in sheets.items():
        layout = _find_layout({"": rows[:_TOP_ROWS]}, file, finder, options)
        if layout:
            tables.append(_table(file, sheet, rows, layout, finder, options))
    return tables


def _read_separated(
    text: str, file: Path, finder: ImageFinder, options: SourceOptions
) -> list[Table]:
    top = "\n".join(text[:100_000].split("\n")[:_TOP_ROWS])
    ways = {way: list(_separated_rows(top, way, file, strict=False)) for way in _SEPARATORS}
    layout = _find_layout(ways, file, finder, options)
    if layout is None:
        return []
    image_rows = sum(any(map(layout.is_image, cells)) for _, cells in layout.top)
    if file.suffix.lower() == ".txt" and 2 * image_rows < len(layout.top):
        has_headings = any(any(map(names_images, cells)) for _, cells in layout.top[:3])
        if layout.way == " " or not has_headings:
            return []  # prose that mentions an image
    rows = _separated_rows(text, layout.way, file, strict=True)
    if '"' in text:
        rows = _without_swallowed_rows(rows, layout, file)
    return [_table(file, "", rows, layout, finder, options)]


def _separated_rows(text: str, separator: str, file: Path, *, strict: bool) -> Iterator[Row]:
    if separator.isspace() and separator != "\t":
        text = re.sub(r"(?m)^[ \t]+|[ \t]+$", "", text)
    if separator == _ALIGNED:
        text = re.sub(r"[ \t]{2,}", "\t", text)
        separator = "\t"
    has_guards = re.search("'[=+@-]", text) is not None
    lines = io.StringIO(text)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            if has_guards:
                stripped = [without_formula_guard(cell) for cell in stripped]
            if any(stripped):
                yield line, stripped
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{file}, line {line} cannot be read ({error}); is a quote left open?"
        ) from error


def _without_swallowed_rows(rows: Iterable[Row], layout: _Layout, file: Path) -> Iterator[Row]:
    """Two stray quotes are valid CSV, but make one cell of all the rows between them."""
    for line, cells in rows:
        for cell in cells:
            if "\n" in cell:
                below = re.split(f"[\n{layout.way}]", cell.partition("\n")[2])
                if any(layout.is_image(text.strip()) for text in below):
                    raise InputError(f"{file}, line {line} holds other rows; is a quote left open?")
        yield line, cells


def _find_layout(
    ways: dict[str, list[Row]], file: Path, finder: ImageFinder, options: SourceOptions
) -> _Layout | None:
    """Choose the way of dividing the top rows under which a column names the most images.

    Files that exist are the best sign. The last two signs find a table whose first files are
    missing, so that it is not passed over.
    """

    def is_heading(cell: str) -> bool:
        return cell == options.image or names_images(cell)

    for sign in (partial(finder.is_path, table=file), finder.is_name, has_image_suffix, is_heading):
        is_image = cache(sign)
        layouts = []
        for way, top in ways.items():
            # Far below the top, or between spaces, "image" is only a word.
            searched = top
            if sign is is_heading:
                searched = [] if way.startswith(" ") else top[:1]
            cells = {(at, cell) for _, row in searched for at, cell in enumerate(row) if cell}
            images = Counter(at for at, cell in sorted(cells) if is_image(cell))
            if images:
                layouts.append(_Layout(way, top, is_image, images))
        if layouts:
            return max(layouts, key=_Layout.rank)
    return None


def _table(
    file: Path,
    sheet: str,
    rows: Iterable[Row],
    layout: _Layout,
    finder: ImageFinder,
    options: SourceOptions,
) -> Table:
    header_line, header = _find_header(layout, options)
    top = [cells for line, cells in layout.top if line > header_line]
    headings = header or [str(place + 1) for place in range(len(top[0]))]
    image_column = _find_image_column(file, headings, top, layout, finder, options)

    width = len(headings)
    columns: list[list[str]] = [[] for _ in headings]
    lines = []
    for line, cells in rows:
        if line <= header_line or cells == header:
            continue
        if len(cells) > width and any(cells[width:]):
            raise InputError(
                f"{file}, line {line} has {len(cells)} values for {width} columns; "
                "put quotes around a value that holds the separator"
            )
        lines.append(line)
        padded_cells = itertools.chain(cells, itertools.repeat(""))
        for column, cell in zip(columns, padded_cells, strict=False):
            column.append(cell)
    return Table(file, sheet, headings, bool(header), image_column, columns, lines)


def _find_header(layout: _Layout, options: SourceOptions) -> tuple[int, list[str]]:
    """Return the header's line and cells, or else the last line of any title and no cells."""
    column, _ = layout.images.most_common(1)[0]

    def is_data(row: Row) -> bool:
        cell = "".join(row[1][column : column + 1])
        is_heading = cell == options.image or names_images(cell)
        return not is_heading and (layout.is_image(cell) or has_image_suffix(cell))

    above = list(itertools.takewhile(lambda row: not is_data(row), layout.top))
    if not above:
        return 0, []
    known = max(above, key=lambda row: (len(find_columns(row[1], options)), row[0]))
    if find_columns(known[1], options) or len(above) == len(layout.top):
        return known
    line, cells = above[-1]
    is_title = 2 * sum(map(bool, cells)) <= sum(map(bool, layout.top[len(above)][1]))
    return line, [] if is_title else cells


def _find_image_column(
    file: Path,
    headings: list[str],
    top: list[list[str]],
    layout: _Layout,
    finder: ImageFinder,
    options: SourceOptions,
) -> int:
    """Of the columns whose files exist, a heading such as `path` or else an extension decides."""

    def cells_of(place: int) -> list[str]:
        return [cells[place] for cells in top if place < len(cells) and cells[place]]

    headed = find_columns(headings, options).get("path")
    most = max(layout.images.values())
    places = sorted(place for place, count in layout.images.items() if 2 * count > most)
    if headed is not None:
        if options.image or places == [headed]:
            return headed
        is_telling = names_images(headings[headed])  # unlike `id`, which may count the rows
        if is_telling and (headed in places or any(map(finder.is_name, cells_of(headed)))):
            return headed
    places = [place for place in places if any(map(has_image_suffix, cells_of(place)))] or places
    if headed in places:
        return headed
    if places[-1] >= len(headings):
        raise InputError(f"the header of {file} has fewer columns than its rows; complete it")
    if len({tuple(stem_of(clean_path(cell)) for cell in cells_of(at)) for at in places}) > 1:
        choices = {f"::image={headings[at]}": f"reads {cells_of(at)[0]} first" for at in places}
        raise UnclearDataError(f"several columns of {file} name images", choices)
    return places[0]
