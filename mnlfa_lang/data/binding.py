"""Brings a model and its data together."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Number
from pathlib import Path
from typing import Any

import pandas as pd

from mnlfa_lang.data.borrowing import with_borrowed_items
from mnlfa_lang.data.checks import check_codes, check_columns
from mnlfa_lang.data.imputations import Stack, check_completed, check_not_stacked, imputations_in, listed_imputations
from mnlfa_lang.data.labels import LABELS_KEY
from mnlfa_lang.data.moments import Moments, moments_table
from mnlfa_lang.data.preparation import prepared
from mnlfa_lang.data.readers.formats import from_arrow, is_arrow, listed_files, read_table
from mnlfa_lang.data.sample import conditioned_on, unusable_rows, usable
from mnlfa_lang.data.scales import check_response_scales
from mnlfa_lang.data.table import Table
from mnlfa_lang.data.units import with_unit_values
from mnlfa_lang.errors import DataError, MnlfaError, listing, located
from mnlfa_lang.ir.lowering.lower import lower_tree
from mnlfa_lang.ir.lowering.scope import Scope, count_up
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.options import Declared, Options
from mnlfa_lang.ir.schema import Schema
from mnlfa_lang.syntax.tree import Tree

COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


def load_table(data: Any, options: Options) -> Table:
    """The data that were passed, or else those that the model names. Imputations are a `Stack`."""
    data = options.data if data is None else data
    if isinstance(data, Table):
        return data
    if options.file_list and isinstance(data, str | os.PathLike):
        data = listed_files(Path(data))
    if _is_list_of_tables(data):
        return prepared(listed_imputations([_one_table(each, options) for each in data], options), options)
    return prepared(imputations_in(_one_table(data, options), options), options)


def _is_list_of_tables(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and not isinstance(data[0], list | tuple | Mapping | Number)


def _one_table(data: Any, options: Options) -> Table:
    if isinstance(data, Moments):
        return moments_table(data, options.group)
    if isinstance(data, str | os.PathLike):
        return read_table(data, _expanded(options.names), options)
    if is_arrow(data):
        data = from_arrow(data)
    if data is None:
        raise DataError("there are no data", 'Pass a DataFrame or a file, or add `@data "file.csv"` to the model.')
    if not isinstance(data, pd.DataFrame):
        remedy = "Pass a pandas or polars DataFrame, an Arrow table or a file's path."
        raise DataError(f"the data cannot be a {type(data).__name__}", remedy)
    # A fit reads its data again later, by when the caller may have sorted or recoded them in place.
    frame = data.copy(deep=not COPIES_ON_WRITE)
    labels = frame.attrs.pop(LABELS_KEY, None)  # pandas would copy them with every column that is taken
    return Table(frame, options.missing, labels=labels)


def _expanded(names: Iterable[str]) -> list[str]:
    ends = (name.partition("..") for name in names)
    return [name for first, dots, last in ends for name in (count_up(first, last, None) if dots else [first])]


def bind(tree: Tree, data: Any, declared: Declared) -> tuple[Model, Table]:
    """Lower the model against the rows that it will use, so that dropped rows leave no trace in it."""
    with located(tree.source):
        try:
            table = load_table(data, declared.options)
        except MnlfaError as error:
            error.span = error.span or (declared.span("data") if data is None else None)
            raise
        if not len(table):
            raise DataError("the data have no rows", "Check how they were selected.")
        if table.definitions:
            declared = replace(declared, options=replace(declared.options, define=table.definitions))
        model = lower_tree(tree, table.schema(), declared)
        table = with_unit_values(model, table)
        if (used := _used_rows(model, table)) is not table:
            model = lower_tree(tree, used.schema(), declared)
        _check_layout(model, table)
        _check_items_kept(model, table, used)
        check_rows(model, tree, declared, used)
        return with_borrowed_items(model, used), table


def _check_items_kept(model: Model, table: Table, used: Table) -> None:
    """As where one study has items of its own, and never asked a covariate."""
    estimated = {row.slot.target for row in model.parameters if row.slot and row.free is not None}
    for name in (item.name for item in model.items if used is not table and used.absent(item.name).all()):
        if name in estimated and (given := ~table.absent(name)).any():
            why = [reason for reason, rows in unusable_rows(model, table).items() if rows[given].any()]
            cause = f"all {given.sum()} rows with a response to {name} are left out, for {listing(why)}"
            raise DataError(cause, f"Take what they lack out of the model, or else {name}, and lose those rows.")


def check_rows(model: Model, tree: Tree, declared: Declared, used: Table) -> None:
    """Every check of the rows that a model uses, but for what its directives vouch for."""
    scope = Scope(tree, used.schema(), declared)
    for part in used.parts if isinstance(used, Stack) else [used]:
        check_columns(model, part)
        check_codes(model, part, scope.listed(use.words[0] for use in declared.uses if use.name == "levels"))
        check_response_scales(model, part, scope.listed(declared.words("same_scale")))


def _check_layout(model: Model, table: Table) -> None:
    names = [item.name for item in model.items] + [each.name for each in conditioned_on(model)]
    if isinstance(table, Stack):
        check_completed(table, [name for name in names if name in table.position])
    else:
        check_not_stacked(table, [*names, *model.options.person_columns])


def table_for(model: Model, data: Any) -> Table:
    """Data for a model that is lowered already. Its categories and levels are settled, so they need no check."""
    with located(model.source):
        table = with_unit_values(model, load_table(data, model.options))
        _check_layout(model, table)
        if model.options.imputation:
            table.series(model.options.imputation)
        listed = [item.name for item in model.items if item.categories]
        listed += [covariate.name for covariate in (*conditioned_on(model), *model.auxiliary) if covariate.levels]
        listed += [name for name, *_ in model.options.levels]
        check_codes(model, _used_rows(model, table), listed)
        return table


def _used_rows(model: Model, table: Table) -> Table:
    if isinstance(table, Stack):
        return Stack([_used_rows(model, part) for part in table.parts], table.index)
    reasons = unusable_rows(model, table)
    return table.subset(usable(reasons, table)) if reasons else table


def is_description(data: Any) -> bool:
    """Whether `data` describes columns and holds no values."""
    names = isinstance(data, list | tuple) and (not _is_list_of_tables(data) or isinstance(data[0], str))
    return names or isinstance(data, Schema | Mapping | pd.Index)
