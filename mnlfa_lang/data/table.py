"""A DataFrame as a model sees it: each column is cleaned and described when it is first needed."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from mnlfa_lang.data.layout import BLANKS
from mnlfa_lang.errors import DataError, listing, suggest
from mnlfa_lang.ir.schema import MAX_LEVELS, Column, Schema, level_text
from mnlfa_lang.ir.scope import spelled_level
from mnlfa_lang.syntax.formatter import quote

FORMATTED_NUMBER = re.compile(r"[-+(]?[$€£]? ?[-+]?\d[\d.,' ]*[%$€£)]?")


class Table:
    """`frequencies` is set where the rows only stand in for summary statistics."""

    def __init__(self, frame: pd.DataFrame, missing: Sequence[str] = (), frequencies: np.ndarray | None = None) -> None:
        self.frame, self.missing, self.frequencies = frame, tuple(missing), frequencies
        names = [" ".join(str(name).split()) for name in frame.columns]
        self.position = {name: at for at, name in enumerate(names) if name}
        self._repeated = {name for name, count in Counter(names).items() if count > 1}
        self._cleaned = cache(self._clean)
        self.column = cache(self._describe)

    def __len__(self) -> int:
        return len(self.frame)

    def schema(self, open: bool = False) -> Schema:
        return Schema(tuple(self.position), self.column, open)

    def subset(self, keep: np.ndarray) -> Table:
        return Table(self.frame[keep], self.missing, None if self.frequencies is None else self.frequencies[keep])

    def row(self, where: np.ndarray) -> str:
        """The first of the marked rows, as a message names it."""
        return f"row {self.frame.index[int(np.argmax(where))]}"

    def numbers(self, name: str) -> np.ndarray:
        column = self.column(name)
        if column.doubt:
            raise DataError(*column.doubt)
        if not column.numeric or column.values is None:
            raise DataError(f"{name} holds text where the model needs numbers", "Code it as numbers.")
        return column.values

    def identities(self, name: str) -> np.ndarray:
        """A number for each distinct value, NaN where it is missing."""
        values, series = self._cleaned(name)[0], self._series(name)
        if series.dtype.kind in "iu":  # long identifiers would merge as floats
            return np.where(np.isnan(values), np.nan, pd.factorize(series, sort=True)[0])
        return values

    def codes(self, name: str, levels: Sequence[str]) -> np.ndarray:
        """Each row's position among the levels, NaN where it is missing."""
        values, texts = self._cleaned(name)
        found, distinct = pd.factorize(values)
        spelled = [level_text(value) if texts is None else texts[int(value)] for value in distinct]
        position = {level: at for at, level in enumerate(levels)}
        for at, level in enumerate(spelled):
            if level not in position:
                remedy = f"The model knows {listing(levels, 12)}. Correct it, or declare it with `@missing`."
                raise DataError(f"{name} has the unknown value {level} in {self.row(found == at)}", remedy)
        return np.array([*(position[level] for level in spelled), np.nan])[found]

    def _series(self, name: str) -> pd.Series:
        if name not in self.position:
            raise DataError(f"the data have no column {name}", suggest(name, self.position, "columns"))
        if name in self._repeated:
            raise DataError(f"the data have more than one column named {name}", "Rename or remove the others.")
        return self.frame.iloc[:, self.position[name]]

    def _clean(self, name: str) -> tuple[np.ndarray, list[str] | None]:
        """The column as numbers, or as positions in a list of texts; NaN where it is missing."""
        series = self._series(name)
        if series.dtype.kind in "mMc":
            raise DataError(f"{name} holds {series.dtype} values", "Turn it into plain numbers, such as years.")
        if series.dtype.kind in "fiub":
            values = series.to_numpy(dtype=float, na_value=np.nan)
        else:
            found, distinct = pd.factorize(series)
            texts = [level_text(value) for value in distinct]
            absent = np.array([*(text in BLANKS or text in self.missing for text in texts), True])
            numbers = np.array([*map(_as_number, texts), np.nan])
            if np.isnan(numbers[~absent]).any():
                kept = list(dict.fromkeys(text for text, gone in zip(texts, absent) if not gone))
                position = {text: at for at, text in enumerate(kept)}
                absent |= np.isin(numbers, self._missing_numbers())
                return np.where(absent, np.nan, [*(position.get(text, 0) for text in texts), 0])[found], kept
            values = np.where(absent, np.nan, numbers)[found]
        if self.missing:
            values = np.where(np.isin(values, self._missing_numbers()), np.nan, values)
        if np.isinf(values).any():
            raise DataError(f"{name} is infinite in {self.row(np.isinf(values))}", "Correct it, or leave it empty.")
        return values, None

    def _missing_numbers(self) -> list[float]:
        return [_as_number(code) for code in self.missing]

    def _describe(self, name: str) -> Column:
        values, texts = self._cleaned(name)
        dtype = self._series(name).dtype
        categorical = isinstance(dtype, pd.CategoricalDtype)
        if self.frequencies is not None and texts is None and not categorical:
            return Column(values=values)
        distinct = pd.unique(values[~np.isnan(values)])
        doubt = None if texts is None or categorical else self._doubt(name, values, texts)
        if len(distinct) > MAX_LEVELS:
            return Column(texts is None, values=values, doubt=doubt)
        levels = [*map(level_text, np.sort(distinct))] if texts is None else sorted(texts[int(at)] for at in distinct)
        if not isinstance(dtype, pd.CategoricalDtype):
            return Column(texts is None, tuple(levels), values=values, doubt=doubt)
        absent = {*BLANKS, *(spelled_level(code, True) for code in self.missing)}
        spelled = (spelled_level(level_text(level), texts is None) for level in dtype.categories)
        declared = [
            level for level in dict.fromkeys(spelled) if level in levels or (dtype.ordered and level not in absent)
        ]
        unused = tuple(level for level in declared if level not in levels)
        return Column(texts is None, tuple(declared), bool(dtype.ordered), True, unused, values)

    def _doubt(self, name: str, positions: np.ndarray, texts: list[str]) -> tuple[str, str] | None:
        """A cause and a remedy, where a column's text looks more like a slip than like levels."""
        words = [at for at, text in enumerate(texts) if np.isnan(_as_number(text))]
        in_words = np.isin(positions, words)
        text, otherwise = texts[words[0]], f"If the values are categories, list them with `@levels {quote(name)} ...`."
        if all(FORMATTED_NUMBER.fullmatch(texts[at]) for at in words):
            cause = f"{name} has {text!r} in {self.row(in_words)}, which is not a plain number"
            return cause, f"Use decimal points, and no thousands separators or units. {otherwise}"
        if 2 * in_words.sum() < (~np.isnan(positions)).sum():
            cause = f"{name} holds numbers, but {self.row(in_words)} has the text {text!r}"
            return cause, f'Correct the cell, or declare it with `@missing "{text}"`. {otherwise}'
        spellings: dict[str, str] = {}
        for at, text in enumerate(texts):
            if (other := spellings.setdefault(text.casefold(), text)) != text and len(text) > 1:
                cause = f"{name} has both {other!r} and {text!r} ({self.row(positions == at)})"
                return cause, "Spell the level one way, or list both with `@levels` if they differ."
        return None


def _as_number(text: str) -> float:
    if text.lower() in ("true", "false"):
        return float(text.lower() == "true")
    try:
        return float(text.replace("\u2212", "-")) if "_" not in text else np.nan
    except ValueError:
        return np.nan
