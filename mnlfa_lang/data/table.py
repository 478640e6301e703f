"""A DataFrame as a model sees it: each column is cleaned and described when it is first needed."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mnlfa_lang.data.cells import ParsedCells, doubt_as_text, doubt_spellings, read_cells, read_identities
from mnlfa_lang.data.labels import Labels, codes_labelled, level_names
from mnlfa_lang.data.readers.layout import BLANKS
from mnlfa_lang.errors import DataError, listing, suggest
from mnlfa_lang.ir.lowering.scope import spelled_level
from mnlfa_lang.ir.schema import MAX_LEVELS, Column, Schema, level_text, number_text
from mnlfa_lang.syntax.characters import tidy

# Enough rows to show that a column has too many values to be levels, without a pass over all of it.
FIRST_ROWS, MANY_ROWS = 5000, 50_000
FILE_ROW = "row of the file"  # names an index that counts from 1, as messages do


def as_pandas_counts(index: pd.Index) -> pd.Index:
    """For results, so that they line up with the same file as pandas reads it. R counts from 1."""
    return (index - ("rpycall" not in sys.modules)).rename(None) if index.name == FILE_ROW else index


class Table:
    """`frequencies` is set where the rows only stand in for summary statistics. `labels` are by column."""

    def __init__(
        self,
        frame: pd.DataFrame,
        missing: Sequence[str] = (),
        frequencies: np.ndarray | None = None,
        labels: Mapping[str, Labels] | None = None,
    ) -> None:
        self.missing, self.frequencies, self.labels = tuple(missing), frequencies, labels or {}
        self.definitions: tuple[str, ...] = ()  # of `@define`, with what they learned from these rows
        self._whole = frame
        self._rows: np.ndarray | None = None  # a subset copies only the columns that are asked for
        self._keys = frame.columns.tolist()
        names = [tidy(str(name)) for name in self._keys]
        self.position = {name: at for at, name in enumerate(names) if name}
        self._repeated = {name for name, count in Counter(names).items() if count > 1}
        self._dtypes: dict[str, object] = {}
        self._cleaned: dict[str, ParsedCells] = {}
        self._described: dict[str, Column] = {}

    def __len__(self) -> int:
        return len(self._whole if self._rows is None else self._rows)

    @property
    def frame(self) -> pd.DataFrame:
        if self._rows is not None:
            self._whole, self._rows = self._whole.iloc[self._rows], None
        return self._whole

    def schema(self, open: bool = False) -> Schema:
        return Schema(tuple(self.position), self.column, open)

    def subset(self, keep: np.ndarray) -> Table:
        """The rows that a mask marks, or those at the given positions."""
        frequencies = None if self.frequencies is None else self.frequencies[keep]
        table = Table(self._whole, self.missing, frequencies, self.labels)
        table._rows = (np.arange(len(self)) if self._rows is None else self._rows)[keep]
        return table

    def forget(self, *names: str) -> None:
        """Frees the cleaned copies of these columns."""
        for name in names:
            self._cleaned.pop(name, None)
            self._described.pop(name, None)

    def row(self, where: np.ndarray) -> str:
        """The first of the marked rows, as a message names it."""
        at = int(np.argmax(where))
        return f"row {self._whole.index[at if self._rows is None else self._rows[at]]}"

    def column(self, name: str) -> Column:
        if name not in self._described:
            self._described[name] = self._describe(name)
        return self._described[name]

    def absent(self, name: str) -> np.ndarray:
        return np.isnan(self._cells(name).values)

    def numbers(self, name: str) -> np.ndarray:
        column = self.column(name)
        if column.doubt:
            raise DataError(*column.doubt)
        if not column.numeric or column.values is None:
            raise DataError(f"{name} holds text where the model needs numbers", "Code it as numbers.")
        return column.values

    def identities(self, name: str) -> np.ndarray:
        """A number for each distinct value, NaN where it is missing."""
        return read_identities(name, self.series(name), self._cells(name), self.row)

    def codes(self, name: str, levels: Sequence[str]) -> np.ndarray:
        """Each row's position among the levels, by its label or else its value; NaN where it is missing."""
        values, texts = self._cells(name)
        found, distinct = pd.factorize(values)
        labels = level_names(self.labels.get(name, {}), texts is None)
        position = {level: at for at, level in enumerate(levels)}
        positions = []
        for at, value in enumerate(distinct):
            code = level_text(value) if texts is None else texts[int(value)]
            if (level := labels[code] if labels.get(code) in position else code) not in position:
                remedy = f"The model knows {listing(levels, 12)}. Correct it, or declare it with `@missing`."
                cause = f"{name} has the unknown value {labels.get(code, code)} in {self.row(found == at)}"
                raise DataError(cause, remedy)
            positions.append(position[level])
        return np.array([*positions, np.nan])[found]

    def series(self, name: str) -> pd.Series:
        """The column as it was given."""
        if name not in self.position:
            raise DataError(f"the data have no column {name}", suggest(name, self.position, "columns"))
        if name in self._repeated:
            raise DataError(f"the data have more than one column named {name}", "Rename or remove the others.")
        key = self._keys[self.position[name]]
        series = self._whole[key] if isinstance(key, str) else self._whole.iloc[:, self.position[name]]
        return series if self._rows is None else series.iloc[self._rows]

    def _cells(self, name: str) -> ParsedCells:
        if name not in self._cleaned:
            series = self.series(name)
            if series.dtype.kind in "mMc":
                raise DataError(f"{name} holds {series.dtype} values", "Turn it into plain numbers, such as years.")
            try:
                cells = read_cells(series, [*self.missing, *codes_labelled(self.labels.get(name, {}), self.missing)])
            except (TypeError, NotImplementedError):
                raise DataError(f"{name} holds lists or records", "Keep one value in each cell.") from None
            if (infinite := np.isinf(cells.values)).any():
                raise DataError(f"{name} is infinite in {self.row(infinite)}", "Correct it, or leave it empty.")
            self._cleaned[name], self._dtypes[name] = cells, series.dtype
        return self._cleaned[name]

    def _describe(self, name: str) -> Column:
        if len(self) > MANY_ROWS and self.frequencies is None:
            first = self.subset(np.arange(FIRST_ROWS)).column(name)
            if first.levels is None and not first.numeric:
                return replace(first, values=None)
            if first.levels is None and self._cells(name).texts is None:
                return replace(first, values=self._cells(name).values)
        values, texts = self._cells(name)
        dtype = self._dtypes[name]
        categorical = isinstance(dtype, pd.CategoricalDtype)
        if self.frequencies is not None and texts is None and not categorical:
            return Column(values=values)
        doubt = None if texts is None or categorical else doubt_as_text(name, values, texts, self.row)
        labels = level_names(self.labels.get(name, {}), texts is None)
        ordered = isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)
        column = Column(texts is None, None, ordered, categorical, values=values, doubt=doubt, labels=labels)
        distinct = pd.unique(values)
        distinct = distinct[~np.isnan(distinct)]
        if len(distinct) > MAX_LEVELS:
            return column
        if texts is not None and not doubt and not labels:
            column = replace(column, doubt=doubt_spellings(name, values, texts, self.row))
        levels = (
            [*map(number_text, np.sort(distinct).tolist())]
            if texts is None
            else sorted(texts[int(at)] for at in distinct)
        )
        if not isinstance(dtype, pd.CategoricalDtype):
            return replace(column, levels=tuple(levels))
        absent = {*BLANKS, *(spelled_level(code, True) for code in self.missing)}
        spelled = (spelled_level(level_text(level), texts is None) for level in dtype.categories)
        declared = tuple(
            level for level in dict.fromkeys(spelled) if level in levels or (ordered and level not in absent)
        )
        unused = tuple(level for level in declared if level not in levels)
        return replace(column, levels=declared, unused=unused)
