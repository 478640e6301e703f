"""How a delimited text file is laid out, judged from its first lines."""

import csv
import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from mnlfa_lang.errors import DataError
from mnlfa_lang.syntax.characters import tidy

BLANKS = ("", ".", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null", "#NULL!", "<NA>",
          *(f".{letter}" for letter in string.ascii_lowercase))  # fmt: skip
SEPARATORS = ("\t", ";", ",", "|", " ")
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
OTHER_SPACE = re.compile(r"[^\S\x00-\x7f]")

Rows = dict[int, list[str]]  # the cells of each row that has any, by the position of its last line


class Layout(NamedTuple):
    separator: str  # a space stands for any run of spaces and tabs
    start: int  # the number of lines before the data
    header: list[str]


def find_layout(lines: Sequence[str], path: object, names: Sequence[str]) -> Layout:
    if not any(line.strip() for line in lines):
        raise DataError(f"{path} is empty", "Check the path of the data file.")
    separator = _separator(lines)
    return Layout(separator, *find_header(_rows(lines, separator), path, names, row_names=separator in " \t"))


def find_header(rows: Rows, path: object, names: Sequence[str], row_names: bool = False) -> tuple[int, list[str]]:
    """The number of lines before the data, and the columns' names. R writes `row_names` without a heading."""
    width = _usual_width(rows)
    header_at = _header_position(rows, width)
    if names:
        if len(names) != width:
            raise DataError(f"{path} has {width} columns, and there are {len(names)} names", "Name every column.")
        return _start_under_names(rows, header_at, names, path), list(names)
    if header_at is None:
        raise DataError(f"{path} has no header", "Name its columns with `@names a b c`.")
    header = [tidy(cell) for cell in rows[header_at]]
    if len(header) == width - 1 and any(cells[-1] for cells in rows.values() if len(cells) == width):
        if not row_names:
            raise DataError(f"the header of {path} has one name fewer than its rows have cells", "Name every column.")
        header = ["", *header]
    return header_at + 1, header + [""] * (width - len(header))


def plain_spaces(text: str) -> str:
    return text if text.isascii() else OTHER_SPACE.sub(" ", text)


def split_cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = plain_spaces(line).replace("\t", " ").strip()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _rows(lines: Sequence[str], separator: str) -> Rows:
    if separator == " ":
        return {at: cells for at, line in enumerate(lines) if any(cells := split_cells(line, separator))}
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)  # a quoted cell can run over lines
    ended = ((reader.line_num - 1, [cell.strip() for cell in row]) for row in reader)
    return {at: cells for at, cells in ended if any(cells)}


def _usual_width(rows: Rows) -> int:
    counts = Counter(map(len, rows.values()))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _separator(lines: Sequence[str]) -> str:
    """The first separator that splits most lines alike. Those after it may stand inside cells."""
    widths = {}
    for separator in SEPARATORS:
        rows = _rows(lines, separator)
        width = widths[separator] = _usual_width(rows)
        if width > 1 and 2 * sum(len(cells) == width for cells in rows.values()) > len(rows):
            return separator
    return max(widths, key=widths.__getitem__)


def _is_numeric(cells: list[str]) -> bool:
    """Whether most of a line's filled cells are numbers."""
    filled = [cell for cell in cells if cell not in BLANKS]
    return not filled or 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in filled) > len(filled)


def _in_words(cells: list[str]) -> bool:
    return not any(cell in BLANKS or NUMBER.fullmatch(cell) for cell in cells)


def _header_position(rows: Rows, width: int) -> int | None:
    """The first line above the numbers that names most columns, so that titles are skipped."""
    above = {}
    for at, cells in rows.items():
        if len(cells) < width or not _is_numeric(cells):
            above[at] = cells
        elif width < 3 or sum(map(bool, cells)) > 1:  # a number alone can be part of a title
            break

    has_numbers = len(above) < len(rows)

    def fullness(at: int) -> tuple[bool, int, bool]:
        cells = above[at]
        named = sum(map(bool, cells[1:])) + 1  # a column of row names has no heading
        fits = len(cells) >= width - 1 and not any(cells[width:])
        # A title can be as wide as the table. It is then a comment, or a line stands between it and a line of words.
        following = next((later for later in above if later > at), None)
        in_words = following is not None and _in_words(above[following])
        set_apart = cells[0].startswith("# ") or (at + 1 not in rows and (following or 0) + 1 in rows)
        return fits, min(named, width // 2 + 1), not (in_words and set_apart and has_numbers)

    return max(above, key=fullness, default=None)


def _start_under_names(rows: Rows, header_at: int | None, names: Sequence[str], path: object) -> int:
    """With `@names` every line is data, unless one repeats the names."""
    if header_at is None:
        return 0
    if rows[header_at] == list(names):
        return header_at + 1
    below = [cells for at, cells in rows.items() if at > header_at]
    in_words = _in_words(rows[header_at])
    if in_words and len(rows[header_at]) == len(names) and any(NUMBER.fullmatch(c) for cells in below for c in cells):
        raise DataError(
            f"{path} has a header as well as `@names`", "Remove one of the two, or give the header's own names."
        )
    return 0
