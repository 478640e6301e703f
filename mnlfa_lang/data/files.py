"""Delimited text files, as people save them."""

import csv
import itertools
import os
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from mnlfa_lang.errors import DataError

BLANKS = ("", ".", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "<NA>")
SEPARATORS = ("\t", ";", ",", "|", " ")
LINES_TO_INSPECT = 100
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
THOUSANDS = r"[-+]?([1-9]\d{0,2},\d{3}|\d+)"


def read_file(path: str | os.PathLike[str], names: Sequence[str] = ()) -> pd.DataFrame:
    """The file's table, with rows numbered from 1. `names` are for a file without a header."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            lines = list(itertools.islice(file, LINES_TO_INSPECT))
            separator, start, header = _layout(lines, path, names)
            file.seek(0)
            for _ in range(start):
                file.readline()
            with warnings.catch_warnings():
                warnings.simplefilter("error", pd.errors.ParserWarning)  # pandas would drop the extra cells
                frame = pd.read_csv(
                    file,
                    sep=r"\s+" if separator == " " else separator,
                    names=range(len(header)),
                    index_col=False,
                    skipinitialspace=separator != "\t",
                    keep_default_na=False,
                    na_values=BLANKS,
                    low_memory=False,
                )
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}", "Check the path of the data file.") from None
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text", "Save it as a CSV file in UTF-8.") from None
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        line = re.search(r"line (\d+)", str(error))
        where = f"line {int(line[1]) + start} of {path}" if line else f"a line of {path}"
        remedy = "Quote the cells that hold the separator, and close every quote."
        raise DataError(f"{where} has more cells than there are columns", remedy) from None
    frame = frame.dropna(how="all")
    if separator == " ":
        _refuse_short_lines(path, start, len(header))
    for position in frame.columns:
        if separator != "," and not pd.api.types.is_numeric_dtype(frame[position]):
            frame[position] = _decimal_commas(frame[position], header[position], separator)
    return frame.set_axis(header, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _is_value(cell: str) -> bool:
    return cell in BLANKS or bool(NUMBER.fullmatch(cell))


def _layout(lines: list[str], path: object, names: Sequence[str]) -> tuple[str, int, list[str]]:
    """The separator, the number of lines before the data, and the column names."""

    def regularity(separator: str) -> tuple[bool, int]:
        widths = Counter(len(cells) for line in lines if any(cells := _cells(line, separator)))
        width, count = max(widths.items(), key=lambda entry: (entry[1], entry[0]), default=(0, 0))
        # Any separator that splits most lines beats those after it, which may stand inside cells.
        return width > 1 and 2 * count > widths.total(), width

    separator = next((each for each in SEPARATORS if regularity(each)[0]), None)
    separator = separator or max(SEPARATORS, key=lambda each: regularity(each)[1])
    width = regularity(separator)[1]
    rows = {at: cells for at, line in enumerate(lines) if any(cells := _cells(line, separator))}
    if not rows:
        raise DataError(f"{path} is empty", "Check the path of the data file.")
    first_values = next((at for at, cells in rows.items() if 2 * sum(map(_has_number, cells)) > width), len(lines))
    above = [at for at in rows if at < first_values and not all(map(_is_value, rows[at]))]
    # A title has fewer filled cells than the header below it.
    header_at = max(above[:20], key=lambda at: sum(map(bool, rows[at])) * (len(rows[at]) <= width), default=None)
    if separator == " " and header_at is not None:
        header_at = next((at for at in above if len(rows[at]) == width), header_at)
    if names:
        if len(names) != width:
            raise DataError(f"{path} has {width} columns, and there are {len(names)} names", "Name every column.")
        repeats = header_at is not None and rows[header_at] == list(names)
        if (
            header_at is not None
            and not repeats
            and len(rows[header_at]) == width
            and not any(map(_is_value, rows[header_at]))
        ):
            raise DataError(f"{path} has a header as well as `@names`", "Remove one of the two.")
        return separator, header_at + 1 if header_at is not None and repeats else 0, list(names)
    if header_at is None:
        raise DataError(f"{path} has no header", "Name its columns with `@names a b c`.")
    header = rows[header_at]
    if len(header) == width - 1 and any(cells[-1] for cells in rows.values() if len(cells) == width):
        if separator not in (" ", "\t"):
            raise DataError(f"the header of {path} has one name fewer than its rows have cells", "Name every column.")
        header = ["", *header]  # R writes row names without a heading
    return separator, header_at + 1, header + [""] * (width - len(header))


def _has_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell))


def _refuse_short_lines(path: str | os.PathLike[str], start: int, width: int) -> None:
    """Between spaces an empty cell cannot be seen, and the values after it would land in the wrong columns."""
    with Path(path).open(encoding="utf-8-sig") as file:
        for number, line in itertools.islice(enumerate(file, start=1), start, None):
            if 0 < (count := len(_cells(line, " ") if '"' in line else line.split())) < width:
                remedy = "Write a code such as . or NA for each missing value."
                raise DataError(f"line {number} of {path} has {count} values for {width} columns", remedy)


def _decimal_commas(column: pd.Series, name: str, separator: str) -> pd.Series:
    text = column.dropna().astype(str).str.strip()
    text = text[~text.isin(BLANKS)]
    commas = text.str.fullmatch(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
    if not commas.any() or text.str.contains(r"\.\d").any():
        return column
    if separator != ";" and text.str.fullmatch(THOUSANDS).all():
        cause = f"{name} has {text[commas].iloc[0]}, whose comma could mark decimals or thousands"
        raise DataError(cause, "Save the file with decimal points and no thousands separators.")
    return column.mask(commas.reindex(column.index, fill_value=False), text.str.replace(",", "."))
