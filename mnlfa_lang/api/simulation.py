"""Simulation from a model or a fit."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.simulation import draw, given_vector
from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.data.binding import load_table
from mnlfa_lang.data.compression import members_of
from mnlfa_lang.data.imputations import Stack
from mnlfa_lang.data.table import Table
from mnlfa_lang.data.units import read_units
from mnlfa_lang.errors import DataError, OptionError, located
from mnlfa_lang.inference.replication import seed_sequence
from mnlfa_lang.ir.arguments import whole
from mnlfa_lang.ir.lowering.lower import lower_tree
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.reading import ModelText, read
from mnlfa_lang.keywords import ModelOptions
from mnlfa_lang.results.fit import Fit

Sizes = int | Mapping[Any, int] | None


def simulate(
    model: ModelText | Fit,
    data: Any = None,
    n: Sizes = None,
    seed: int | None = None,
    values: Mapping[str, float] | None = None,
    factors: bool = False,
    **options: Unpack[ModelOptions],
) -> pd.DataFrame:
    """Draw responses from a fit, or from a model with given values.

    Parameters
    ----------
    model
        A fit, or a model whose values are written in it or given in `values`.
    data
        The covariates. By default the fit's data, or the model's `@data`.
    n
        The number of rows, which are drawn from `data` where that has another number; or a mapping from each group to
        its size. With random effects it is the number of units, which are drawn whole.
    seed
        The same seed gives the same draws.
    values
        Values by a parameter's name or label.
    factors
        Whether to add the true scores.
    **options
        Any directive as a keyword, such as `std_lv=True`. `FitOptions` lists them.

    Returns
    -------
    pandas.DataFrame
        The covariates and the drawn items.

    Examples
    --------
    >>> mnlfa.simulate("f =~ 1*y1 + 0.8*y2 + 1.2*y3", n=100, seed=1).shape
    (100, 3)
    """
    n = {level: whole(size) for level, size in n.items()} if isinstance(n, Mapping) else whole(n)
    if isinstance(model, Fit):
        for_rows, for_responses = seed_sequence(seed).spawn(2)
        if values is not None or options or not model.converged:
            cause = "a fit has its own values and options" if model.converged else "the fit has not converged"
            raise OptionError(cause, "Simulate from model text to set the values yourself.")
        given = _covariates_for(model, data, n)
        rows = _units(model.model, given, n, for_rows) or _rows(given, n, model.model.options.group, for_rows)
        return draw(model.record.solution.parameters, model.vector, rows, for_responses, factors)
    if not isinstance(values, Mapping | pd.Series | None):
        raise OptionError(f"`values` cannot be a {type(values).__name__}", "Pass a mapping from names or labels.")
    tree, declared = read(model, options)
    for_rows, for_responses = seed_sequence(declared.options.seed if seed is None else seed).spawn(2)
    with located(tree.source):
        given = load_table(data, declared.options) if data is not None or declared.options.data else None
        rows = _rows(given, n, declared.options.group, for_rows)
        schema = (rows if given is None else given).schema(open=True)
        parameters = Parameters(lower_tree(tree, schema, declared))
        rows = _units(parameters.model, given, n, for_rows) or rows
        vector = given_vector(parameters, {} if values is None else values)
        return draw(parameters, vector, rows, for_responses, factors)


def _covariates_for(fit: Fit, data: Any, n: Sizes) -> Table | None:
    if data is not None:
        return load_table(data, fit.model.options)
    if fit.record.stack and not (isinstance(n, Mapping) and not fit.model.covariates):
        return fit.record.stack
    if not fit.record.has_data and fit.model.covariates:
        raise DataError("a saved fit has no rows of covariates", "Pass those to simulate, as `data` or with --data.")
    sizes_suffice = isinstance(n, Mapping) and not fit.model.covariates
    return fit.record.table if fit.record.has_persons and not sizes_suffice else None


def _units(model: Model, table: Table | None, n: Sizes, seed: np.random.SeedSequence) -> Table | None:
    """None unless the model has level-2 units. A unit that is drawn twice is two, so they are numbered afresh."""
    if not model.nesting:
        return None
    if table is None:
        raise DataError("random effects need rows that name their units", f"Pass data with {model.nesting.unit}.")
    _rows(table, n, None, seed)  # for its checks
    units = read_units(model, table)
    if not isinstance(n, int | np.integer) or n == units.max() + 1:
        return table
    members = members_of(units)
    chosen = [members[at] for at in np.random.default_rng(seed).integers(len(members), size=n)]
    frame, column = table.frame.iloc[np.concatenate(chosen)].reset_index(drop=True), model.nesting.columns[-1]
    frame[frame.columns[table.position[column]]] = np.repeat(np.arange(1, n + 1), [len(rows) for rows in chosen])
    return Table(
        frame, labels={name: each for name, each in table.labels.items() if name != column}, missing=table.missing
    )


def _rows(table: Table | None, n: Sizes, group: str | None, seed: np.random.SeedSequence) -> Table:
    sizes = [] if n is None else list(n.values()) if isinstance(n, Mapping) else [n]
    if not all(isinstance(size, int | np.integer) and size > 0 for size in sizes) or (table is None and not sizes):
        raise OptionError("the number of rows is not given, or is not a positive whole number", "Pass `n`, or data.")
    if isinstance(n, Mapping):
        if not group or table is not None:
            raise OptionError("sizes by group need `@group` and no data", "Pass one number, or drop the data.")
        return Table(pd.DataFrame({group: np.repeat(list(n), sizes)}))
    if table is None:
        return Table(pd.DataFrame(index=range(sizes[0])))
    if not len(table):
        raise DataError("the data have no rows", "Pass the covariates of those to simulate.")
    table = table.parts[0] if isinstance(table, Stack) else table  # any imputation is a sample of covariates
    if n is None or n == len(table):
        return table
    chosen = np.random.default_rng(seed).integers(len(table), size=n)
    return Table(table.frame.iloc[chosen].reset_index(drop=True), table.missing, labels=table.labels)
