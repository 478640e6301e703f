"""The level-2 units of nested data, and what has to be the same in all the rows of one."""

from collections.abc import Mapping

import numpy as np

from mnlfa_lang.data.compression import row_classes
from mnlfa_lang.data.imputations import Stack
from mnlfa_lang.data.survey import Replicates
from mnlfa_lang.data.table import Table
from mnlfa_lang.errors import DataError
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.validation import moderators
from mnlfa_lang.syntax.formatter import quote


def read_units(model: Model, table: Table) -> np.ndarray:
    """Numbered from 0. A row that names no unit is one of its own."""
    assert model.nesting
    names = np.array([table.identities(name) for name in model.nesting.columns])
    alone = np.where(np.isnan(names).any(axis=0), np.arange(len(table)), -1)
    return row_classes(names, alone[None])


def in_every_row(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    """[..., row]: each unit's value, from whichever of its rows have one."""
    found = np.full((units.max(initial=0) + 1, *values.shape[:-1]), np.nan)
    np.fmax.at(found, units, values.T)
    return found[units].T


def differs(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Which rows have another value than some other row of their unit, in any of the values [..., row]."""
    return np.asarray(np.atleast_2d(values < in_every_row(values, units)).any(axis=0))


def with_unit_values(model: Model, table: Table) -> Table:
    """What only level 2 uses is copied to all of a unit's rows, so that it is not lost with the one that has it."""
    if not model.nesting or table.frequencies is not None:
        return table
    if isinstance(table, Stack):
        return Stack([with_unit_values(model, part) for part in table.parts], table.index)
    upper = {item.name for item in model.items if item.name in model.shared}
    lower = {item.name for item in model.items} - upper
    for row in model.parameters:
        if row.slot and (row.term or row.formula):
            (upper if row.slot.target in model.shared else lower).update(moderators(model, row))
    names = [name for name in sorted(upper - lower) if name in table.position and table.absent(name).any()]
    if not names:
        return table
    units, rows, frame = read_units(model, table), np.arange(len(table)), table.frame.copy(deep=False)
    for name in names:
        absent, series = table.absent(name), table.series(name)
        givers = in_every_row(np.where(absent, np.nan, rows), units)
        # A unit whose rows disagree stays as it is, for `check_shared` to name them.
        agreed = ~np.isin(units, units[differs(table.identities(name), units)])
        sources = np.where(absent & agreed & ~np.isnan(givers), givers, rows).astype(int)
        frame.isetitem(table.position[name], series.array.take(sources))
    filled = Table(frame, table.missing, labels=table.labels)
    filled.definitions = table.definitions
    return filled


def adds_nothing(model: Model, table: Table, dropped: np.ndarray) -> np.ndarray:
    """The rows without responses of their own, but for one in each unit that has no other row for its outcomes."""
    silent = [
        np.all([np.ones(len(table), bool), *map(table.absent, names)], axis=0)
        for names in ([i.name for i in model.items if (i.name in model.shared) == upper] for upper in (False, True))
    ]
    if not (spare := silent[0] & ~silent[1] & ~dropped).any():
        return np.asarray(silent[0] & silent[1])
    units = read_units(model, table)
    spare = np.flatnonzero(spare & ~np.isin(units, units[~silent[0] & ~silent[1] & ~dropped]))
    silent[0][spare[np.unique(units[spare], return_index=True)[1]]] = False
    return np.asarray(silent[0])


def check_shared(
    model: Model, table: Table, units: np.ndarray, responses: np.ndarray, covariates: Mapping[str, np.ndarray]
) -> None:
    """A unit has one value of each level-2 outcome, and of whatever moderates a level-2 parameter."""
    assert model.nesting
    unit = model.nesting.unit

    def varies(name: str, rows: np.ndarray) -> str:
        return f"{name} differs between the rows of one {unit}, as in {table.row(rows)}"

    restarts = f"If the ids start again in each study or site, name both, as in (1 | study:{unit})."
    for item, values in zip(model.items, responses):
        if item.name in model.shared and (rows := differs(values, units)).any():
            remedy = f"As an outcome at level 2 it has one value. Correct it, or name it at `level: 1`. {restarts}"
            raise DataError(varies(item.name, rows), remedy)
    upper = [row for row in model.parameters if row.slot and row.slot.target in model.shared]
    first = {(row.slot, row.term): (row.free, row.value, row.formula) for row in reversed(upper)}
    needed = {name: row for row in upper if row.value != 0 for name in moderators(model, row)}
    for row in upper if model.group else ():
        if model.group and first[row.slot, row.term] != (row.free, row.value, row.formula):
            needed.setdefault(model.group.name, row)
    for name, row in needed.items():
        if (rows := differs(covariates[name], units)).any():
            remedy = f"{row.name} is at level 2, so it can depend only on what a {unit} has one value of. {restarts}"
            raise DataError(varies(name, rows), remedy, row.span)


def check_units(
    model: Model,
    table: Table,
    units: np.ndarray,
    responses: np.ndarray,
    covariates: Mapping[str, np.ndarray],
) -> None:
    """All that a fit needs of them."""
    assert model.nesting
    unit, sizes = model.nesting.unit, np.bincount(units)
    if len(sizes) == 1 or sizes.max() == 1:
        cause = f"every row has {'the same' if len(sizes) == 1 else 'another'} {unit}"
        raise DataError(cause, "Random effects need several units, and a row for each occasion or member of one.")
    check_shared(model, table, units, responses, covariates)
    for item, values in zip(model.items, responses):
        repeats = np.maximum(np.bincount(units, ~np.isnan(values)) - 1, 0).sum()
        if item.name not in model.shared and repeats > len(sizes) / 2 and not differs(values, units).any():
            remedy = "Relate it, or its factor, only to level 2, so that it counts once: "
            remedy += f"`{quote(item.name)} ~ random(f)` or `random(f) ~ {quote(item.name)}`."
            if np.nanmin(values) < np.nanmax(values):
                raise DataError(f"{item.name} is the same in all the rows of each {unit}", remedy)


def check_unit_design(
    model: Model, table: Table, units: np.ndarray, clusters: np.ndarray | None, replicates: Replicates | None
) -> None:
    """A unit is weighted, and sampled, as a whole."""
    assert model.nesting
    unit, options = model.nesting.unit, model.options
    if replicates and (rows := differs(replicates.factors.round(6), units)).any():
        cause = f"the replicate weights differ between the rows of one {unit}, as in {table.row(rows)}"
        raise DataError(cause, f"With random effects, give each {unit} one set of weights.")
    if options.weights and (rows := differs(table.numbers(options.weights), units)).any():
        cause = f"the weight {options.weights} differs between the rows of one {unit}, as in {table.row(rows)}"
        remedy = f"With random effects, give each {unit} one weight. To keep the rows' own, "
        raise DataError(cause, remedy + f"make the {unit} a covariate or the `@cluster` instead.")
    if clusters is not None and (rows := differs(clusters, units)).any():
        cause = f"one {unit} is in several clusters or strata, as in {table.row(rows)}"
        remedy = f"If the ids start again in each, name both, as in (1 | region:{unit}). If they lie within a {unit}, "
        remedy += "leave them out, as its random effects cover them."
        raise DataError(cause, remedy)
