"""Delimited text files, as people save them."""

import contextlib
import csv
import io
import itertools
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from mnlfa_lang.data.readers.layout import BLANKS, NUMBER, Layout, find_layout, plain_spaces, split_cells
from mnlfa_lang.errors import DataError

LINES_TO_INSPECT = 100
FOOTER_ROWS = 6
FEWEST_SUMMARISED = 20  # rows; with fewer, a person can match their sums by chance
ROUNDING = 0.0051  # of a summary given to two decimals
ID_DIGITS = re.compile(r"0\d+|\d{16,}")
SUMMARY_ROWS = ("total", "totals", "grand total", "sum", "mean", "average", "sd")
DECIMAL_COMMA = r"[-+]?\d*,\d+([eE][-+]?\d+)?"
THOUSANDS = r"[-+]?([1-9]\d{0,2},\d{3}|\d+)"
# Before 3.1, pandas's default parser can miss a number's last digit, and a value then misses its censoring limit.
PANDAS_VERSION = tuple(map(int, pd.__version__.split(".")[:2]))
EXACT_FLOATS = {"float_precision": "round_trip"} if PANDAS_VERSION < (3, 1) else {}


def read_file(path: str | os.PathLike[str], names: Sequence[str] = (), ids: Collection[str] = ()) -> pd.DataFrame:
    """The file's table, with rows numbered from 1. `names` are for a file without a header; `ids` stay as written."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            lines = list(itertools.islice(file, LINES_TO_INSPECT))
            layout = find_layout(lines, path, names)
            verbatim = _id_positions(lines, layout, ids)
            frame = _read_cells(file, layout, verbatim, path)
    except UnicodeDecodeError:
        remedy = "Save it as a CSV file in UTF-8. A file in another format needs its extension, such as .sav or .xlsx."
        raise DataError(f"{path} is not UTF-8 text", remedy) from None
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error):
        raise DataError(f"{path} has a quote that is never closed, or is not a table", "Save it as CSV.") from None
    _refuse_swallowed_rows(frame, layout, path)
    for at in verbatim:
        frame[at] = frame[at].str.strip()
    if layout.separator != ",":
        _convert_decimal_commas(frame, layout, ids)
    frame = without_footer(frame, path)
    frame.columns, frame.index = pd.Index(layout.header), pd.RangeIndex(1, len(frame) + 1)
    return frame


def _id_positions(lines: Sequence[str], layout: Layout, ids: Collection[str]) -> set[int]:
    """The columns named as ids, and those that begin with digits that no number would keep."""
    rows = (split_cells(line, layout.separator)[: len(layout.header)] for line in lines[layout.start :])
    found = {at for cells in rows for at, cell in enumerate(cells) if ID_DIGITS.fullmatch(cell)}
    return found | {at for at, name in enumerate(layout.header) if name in ids}


def without_footer(frame: pd.DataFrame, path: object) -> pd.DataFrame:
    """Spreadsheets leave empty rows at the end. Those further up stay, to be counted among the rows left out."""
    if len(frame) and frame.iloc[-1].isna().all():
        filled = frame.notna().any(axis=1).to_numpy().nonzero()[0]
        frame = frame.iloc[: filled.max(initial=-1) + 1]
    # A summary would pass for one more person.
    labels = frame.iloc[:, 0]
    for back, label in enumerate(labels.iloc[::-1].iloc[:FOOTER_ROWS]):
        # Above the last row, SD is as likely to be South Dakota or someone's initials.
        if str(label).strip(": ").lower() in SUMMARY_ROWS[: -1 if back else None] and labels.eq(label).sum() == 1:
            cause = f"row {len(frame) - back} of {path} is a summary ({label})"
            raise DataError(cause, "Keep only a row for each person.")
    if found := _summary_by_value(frame):
        cause = f"row {found[0]} of {path} holds the {found[1]} of the columns above it"
        raise DataError(cause, "Keep only a row for each person.")
    return frame


def _summary_by_value(frame: pd.DataFrame) -> tuple[int, str] | None:
    """One of the last rows that summarises most columns, whatever its label."""
    numbers = frame.infer_objects().select_dtypes("number")
    above, last = numbers.iloc[:-FOOTER_ROWS], numbers.iloc[-FOOTER_ROWS:].to_numpy(float, na_value=np.nan)
    if len(above) < FEWEST_SUMMARISED:
        return None
    sums, counts = above.sum().to_numpy(float), above.count().to_numpy(float)
    varying = (above.min() < above.max()).to_numpy(bool)
    for number, row in enumerate(last, start=len(above) + 1):
        given = varying & ~np.isnan(row)
        for name, values in (("sums", sums), ("counts", counts), ("means", sums / np.maximum(counts, 1))):
            close = np.abs(row[given] - values[given]) < ROUNDING * np.minimum(np.abs(values[given]) * 10, 1)
            if given.sum() >= 3 and close.mean() > 0.7:
                return number, name
        sums, counts = sums + np.nan_to_num(row), counts + ~np.isnan(row)
    return None


class _PlainSpaces(io.TextIOBase):
    """A file in which every kind of space separates cells, as pandas takes only the plain one."""

    def __init__(self, file: TextIO) -> None:
        self.file = file

    def read(self, size: int | None = -1) -> str:
        return plain_spaces(self.file.read(-1 if size is None else size))


def _rewound(file: TextIO, layout: Layout) -> TextIO:
    file.seek(0)
    for _ in range(layout.start):
        file.readline()
    return file


def _read_cells(file: TextIO, layout: Layout, verbatim: set[int], path: object) -> pd.DataFrame:
    text: Any = _PlainSpaces(file) if layout.separator == " " else file
    blanks: Any = {at: [""] if at in verbatim else BLANKS for at in range(len(layout.header))}
    _rewound(file, layout)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)  # pandas would drop the extra cells
            frame = pd.read_csv(
                text,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                names=range(len(layout.header)),
                index_col=False,
                skipinitialspace=layout.separator != "\t",
                keep_default_na=False,
                na_values=blanks,
                dtype=dict.fromkeys(verbatim, str),
                low_memory=False,
                **EXACT_FLOATS,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning):
        remedy = "Quote the cells that hold the separator, and close every quote."
        _refuse_lines(file, layout, path, lambda count: count > len(layout.header), remedy)
        raise
    if frame.iloc[:, -1].isna().any():
        # pandas pads a short line at its end, but the lost cell could be any, with the later values out of place.
        named = max((at for at, name in enumerate(layout.header, start=1) if name), default=0)
        remedy = "Write . or NA for each missing value, close every quote, and remove any notes."
        _refuse_lines(file, layout, path, lambda count: count < named, remedy)
    return frame


def _records(file: TextIO, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells."""
    if layout.separator == " ":
        for number, line in enumerate(_rewound(file, layout), start=layout.start + 1):
            yield number, split_cells(line, " ")
    else:
        reader = csv.reader(_rewound(file, layout), delimiter=layout.separator, skipinitialspace=True)
        for cells in reader:
            yield layout.start + reader.line_num, cells


def _refuse_lines(file: TextIO, layout: Layout, path: object, is_wrong: Callable[[int], bool], remedy: str) -> None:
    for number, cells in _records(file, layout):
        if is_wrong(len(cells)) and "".join(cells).strip():
            values = f"{len(cells)} value{'s' * (len(cells) > 1)}"
            raise DataError(f"line {number} of {path} has {values} for {len(layout.header)} columns", remedy)


def _refuse_swallowed_rows(frame: pd.DataFrame, layout: Layout, path: object) -> None:
    """Two stray quotes make one cell of all the rows between them."""
    for at in (at for at, dtype in enumerate(frame.dtypes) if dtype.kind not in "fiub"):
        texts = frame[at].dropna().astype(str)
        broken = texts[texts.str.contains("\n", regex=False)]
        for row, text in zip(broken.index + 1, broken):
            lines = [split_cells(line.replace('"', ""), layout.separator) for line in text.split("\n")]
            as_rows = sum(len(cells) - 1 for cells in lines) == (len(lines) - 1) * (len(layout.header) - 1)
            if as_rows and any(NUMBER.fullmatch(cell) for cells in lines for cell in cells):
                cause = f"a quote in row {row} of {path} is closed only in a later row"
                raise DataError(cause, "Close it in its own cell, or remove it.")


def _convert_decimal_commas(frame: pd.DataFrame, layout: Layout, ids: Collection[str]) -> None:
    """A column whose commas could mark thousands stays text, and is refused only if the model uses it."""
    numeric = [at for at, dtype in enumerate(frame.dtypes) if dtype.kind in "fiub"]
    converted = False
    for position in {at for at, name in enumerate(layout.header) if name not in ids}.difference(numeric):
        text = frame[position].dropna().astype(str).str.strip()
        text = text[~text.isin(BLANKS)]
        commas = text.str.fullmatch(DECIMAL_COMMA)
        ambiguous = layout.separator != ";" and text.str.fullmatch(THOUSANDS).all()
        if commas.any() and not ambiguous and not text.str.contains(r"\.\d").any():
            frame[position] = text.where(~commas, text.str.replace(",", "."))
            with contextlib.suppress(ValueError):  # text among the numbers is named if the model uses the column
                frame[position] = frame[position].astype(float)
            converted = True
    for position in numeric if converted else ():
        dotted = frame[position].dropna().astype(float).abs().loc[lambda values: values % 1 > 0]
        if len(dotted) and dotted.between(1, 1000).all() and dotted.round(3).eq(dotted).all():
            cause = f"{layout.header[position]} has {dotted.iloc[0]:.3f}, but other columns have decimal commas"
            raise DataError(cause, "Its point could mark thousands. Save the file with one decimal mark and no other.")
