"""One column's cells, whatever their type, as numbers or as positions in a list of texts."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd

from mnlfa_lang.data.readers.layout import BLANKS
from mnlfa_lang.errors import DataError
from mnlfa_lang.ir.schema import in_single_precision, level_text
from mnlfa_lang.syntax.formatter import quote

FORMATTED_NUMBER = re.compile(r"[-+(]?[$€£]? ?[-+]?\d[\d.,' ]*[%$€£)-]?")
PLAIN_DIGITS = re.compile(r"[-+]?[\d.]+")
SPACING = re.compile(r"[\s_\x00-\x1f]|(?<=[^\W\d])-(?=[^\W\d])|\.$")
# With more distinct numbers than this, a column is numeric however often its few words occur.
MANY_NUMBERS = 12
R_INTEGER_NA = -(2**31)  # as reticulate hands it over
EDGE_ROWS = 3  # where a survey tool puts its question texts, and a person their notes

RowName = Callable[[np.ndarray], str]


class ParsedCells(NamedTuple):
    values: np.ndarray  # NaN where missing
    texts: list[str] | None = None


def as_number(text: str) -> float:
    try:
        return float(text.replace("\u2212", "-")) if "_" not in text else np.nan
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(text.lower(), np.nan)


def read_cells(series: pd.Series, missing: Sequence[str]) -> ParsedCells:
    codes = [number for code in missing if not np.isnan(number := as_number(code.replace(",", ".")))]
    series = series.infer_objects() if series.dtype == object else series
    if series.dtype.kind in "fiub":
        plain = isinstance(series.dtype, np.dtype)  # pandas is slow to find that it has no gaps to fill
        values = series.to_numpy(dtype=float) if plain else series.to_numpy(dtype=float, na_value=np.nan)
        # In single precision -99.9 is not quite -99.9, and it stays so when a Stata file is read as doubles.
        single = series.dtype.type is np.float32 or (not plain and str(series.dtype).lower() == "float32")
        codes += [R_INTEGER_NA] * (plain and series.dtype.type is np.int32)
        codes += [in_single_precision(code) for code in codes if single or code % 1]
        return ParsedCells(np.where(np.isin(values, codes), np.nan, values) if codes else values)
    found, texts = _distinct_texts(series)
    blanks = {*BLANKS, *map(level_text, missing)}
    numbers = np.array([*map(as_number, texts), np.nan])
    absent = np.array([*(text in blanks for text in texts), True]) | np.isin(numbers, codes)
    if not np.isnan(numbers[~absent]).any():
        return ParsedCells(np.where(absent, np.nan, numbers)[found])
    position = {text: at for at, text in enumerate(dict.fromkeys(t for t, gone in zip(texts, absent) if not gone))}
    return ParsedCells(np.array([*(position.get(text, np.nan) for text in texts), np.nan])[found], list(position))


def _distinct_texts(series: pd.Series) -> tuple[np.ndarray, list[str]]:
    found, distinct = pd.factorize(series)
    return found, [level_text(value) for value in distinct.tolist()]


def read_identities(name: str, series: pd.Series, cells: ParsedCells, row: RowName) -> np.ndarray:
    """Each row's rank among the distinct values. They are compared exactly: long ones would merge as floats."""
    present = ~np.isnan(cells.values)
    ranks = np.full(len(series), np.nan)
    if series.dtype.kind in "fiub":
        ranks[present] = pd.factorize(series[present], sort=True)[0]
        return ranks
    found, texts = _distinct_texts(series[present])

    def key(text: str) -> Decimal | str:
        if cells.texts is None:
            return Decimal(text if PLAIN_DIGITS.fullmatch(text) else as_number(text))
        return text if any(map(str.isdigit, text)) else _folded(text)  # generated codes can differ only in case

    spellings: dict = {}
    for at, text in enumerate(texts):
        if (other := spellings.setdefault(key(text), text)) != text:
            ranks[present] = found
            cause = f"{name} has both {other!r} and {text!r} ({row(ranks == at)})"
            raise DataError(cause, "Spell them one way if they are the same, or rename one if they differ.")
    rank = {spellings[each]: at for at, each in enumerate(sorted(spellings))}
    ranks[present] = np.array([rank[text] for text in texts], float)[found]
    return ranks


def _folded(text: str) -> str:
    return SPACING.sub("", unicodedata.normalize("NFKC", text).casefold())


def doubt_as_text(name: str, positions: np.ndarray, texts: list[str], row: RowName) -> tuple[str, str] | None:
    """A cause and a remedy, where a column's text looks more like spoilt numbers than like levels."""
    words = [at for at, text in enumerate(texts) if np.isnan(as_number(text))]
    in_words = np.isin(positions, words)
    text, otherwise = texts[words[0]], f"If the values are categories, list them with `@levels {quote(name)} ...`."
    if all(FORMATTED_NUMBER.fullmatch(texts[at]) for at in words):
        cause = f"{name} has {text!r} in {row(in_words)}, which is not a plain number"
        return cause, f"Use decimal points, and no thousands separators or units. {otherwise}"
    if 2 * in_words.sum() < (~np.isnan(positions)).sum() or len(texts) - len(words) > max(MANY_NUMBERS, len(words)):
        cause = f"{name} holds numbers, but {row(in_words)} has the text {text!r}"
        if len(in_words) > 2 * EDGE_ROWS and not in_words[EDGE_ROWS:-EDGE_ROWS].any():
            return cause, f'Remove the row if it is a further header or a note, or declare `@missing "{text}"`.'
        return cause, f'Correct the cell, or declare it with `@missing "{text}"`. {otherwise}'
    return None


def doubt_spellings(name: str, positions: np.ndarray, texts: list[str], row: RowName) -> tuple[str, str] | None:
    """The same, where two levels differ only in case or spacing."""
    spellings: dict[str, str] = {}
    for at, text in enumerate(texts):
        if (other := spellings.setdefault(_folded(text), text)) != text:
            cause = f"{name} has both {other!r} and {text!r} ({row(positions == at)})"
            return cause, "Spell the level one way, or list both with `@levels` if they differ."
    return None
