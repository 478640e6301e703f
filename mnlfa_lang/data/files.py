"""Delimited text files, as people save them."""

import csv
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

import pandas as pd

from mnlfa_lang.data.layout import BLANKS, Layout, find_layout, split_cells
from mnlfa_lang.errors import DataError

LINES_TO_INSPECT = 100
SUMMARY_ROWS = ("total", "totals", "grand total", "sum", "mean", "average", "sd")
DECIMAL_COMMA = r"[-+]?\d*,\d+([eE][-+]?\d+)?"
THOUSANDS = r"[-+]?([1-9]\d{0,2},\d{3}|\d+)"


def read_file(path: str | os.PathLike[str], names: Sequence[str] = ()) -> pd.DataFrame:
    """The file's table, with rows numbered from 1. `names` are for a file without a header."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            layout = find_layout(list(itertools.islice(file, LINES_TO_INSPECT)), path, names)
            frame = _read_cells(file, layout, path)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}", "Check the path of the data file.") from None
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text", "Save it as a CSV file in UTF-8.") from None
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error):
        raise DataError(f"{path} has a quote that is never closed, or is not a table", "Save it as CSV.") from None
    if layout.separator != ",":
        _convert_decimal_commas(frame, layout)
    # Spreadsheets leave empty rows at the end. Those further up stay, to be counted among the rows left out.
    filled = frame.notna().any(axis=1).to_numpy().nonzero()[0]
    frame = frame.iloc[: filled.max(initial=-1) + 1]
    _refuse_totals(frame, path)
    return frame.set_axis(layout.header, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))


def _refuse_totals(frame: pd.DataFrame, path: object) -> None:
    """A spreadsheet's summary row would pass for one more person."""
    labels = frame.iloc[:, 0]
    if (
        len(labels)
        and str(labels.iloc[-1]).strip(": ").lower() in SUMMARY_ROWS
        and labels.eq(labels.iloc[-1]).sum() == 1
    ):
        raise DataError(f"the last row of {path} is a summary ({labels.iloc[-1]})", "Keep only a row for each person.")


def _rewound(file: TextIO, layout: Layout) -> TextIO:
    file.seek(0)
    for _ in range(layout.start):
        file.readline()
    return file


def _read_cells(file: TextIO, layout: Layout, path: object) -> pd.DataFrame:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)  # pandas would drop the extra cells
            frame = pd.read_csv(
                _rewound(file, layout),
                sep=r"\s+" if layout.separator == " " else layout.separator,
                names=range(len(layout.header)),
                index_col=False,
                skipinitialspace=layout.separator != "\t",
                keep_default_na=False,
                na_values=BLANKS,
                low_memory=False,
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


def _convert_decimal_commas(frame: pd.DataFrame, layout: Layout) -> None:
    """A column whose commas could mark thousands stays text, and is refused only if the model uses it."""
    numeric = [at for at, dtype in enumerate(frame.dtypes) if dtype.kind in "fiub"]
    converted = False
    for position in set(range(len(layout.header))).difference(numeric):
        text = frame[position].dropna().astype(str).str.strip()
        text = text[~text.isin(BLANKS)]
        commas = text.str.fullmatch(DECIMAL_COMMA)
        ambiguous = layout.separator != ";" and text.str.fullmatch(THOUSANDS).all()
        if commas.any() and not ambiguous and not text.str.contains(r"\.\d").any():
            frame.loc[text.index[commas], position] = text[commas].str.replace(",", ".")
            converted = True
    for position in numeric if converted else ():
        dotted = frame[position].dropna().astype(float).abs().loc[lambda values: values % 1 > 0]
        if len(dotted) and dotted.between(1, 1000).all() and dotted.round(3).eq(dotted).all():
            cause = f"{layout.header[position]} has {dotted.iloc[0]:.3f}, but other columns have decimal commas"
            raise DataError(cause, "Its point could mark thousands. Save the file with one decimal mark and no other.")
