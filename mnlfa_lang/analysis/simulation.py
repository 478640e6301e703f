"""Draws responses from a model."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from mnlfa_lang.compiler.implied import SlotValues, pair_matrix, slope_matrix, slot_values
from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.data.sample import Covariates, conditioned_on, read_covariates
from mnlfa_lang.data.table import Table
from mnlfa_lang.errors import DataError, ModelError, listing, suggest
from mnlfa_lang.ir.graph import adjacency
from mnlfa_lang.ir.model import Item, Model, Slot

ROWS_AT_ONCE = 10_000
UNWRITTEN = {"intercept": 0.0, "variance": 1.0, "covariance": 0.0}


class MissingValues(ModelError):
    """A model to simulate from has parameters without values."""


def given_vector(parameters: Parameters, values: Mapping[str, float]) -> np.ndarray:
    """From `values` (by name or label), fixed and starting values, and the defaults for what the model does not write."""
    rows = parameters.rows
    positions = parameters.labelled | {row.name: at for at, row in enumerate(rows)}
    by_class: dict[object, float] = {}
    for name, value in values.items():
        if name not in positions:
            raise ModelError(f"there is no parameter {name}", suggest(name, positions, "parameters"))
        row = rows[positions[name]]
        if (row.free is None and not row.formula and row.value != value) or (
            row.free is not None and by_class.setdefault(row.free, value) != value
        ):
            raise ModelError(f"{name} is fixed or tied at another value", "Change it in the model.", row.span)
    for row in rows:
        if row.free is not None and row.start is not None:
            by_class.setdefault(row.free, row.start)
    for row in rows:
        if row.free is not None and row.origin == "default" and row.slot and row.slot.kind in UNWRITTEN:
            by_class.setdefault(row.free, UNWRITTEN[row.slot.kind])
    if lacking := [row for row in rows if row.free is not None and row.free not in by_class]:
        remedy = "Write each as in `f =~ 0.7*y` and `y | 0*t1`, pass it in `values`, or simulate from a fit."
        raise MissingValues(f"no value is given for {listing(row.name for row in lacking)}", remedy, lacking[0].span)
    with np.errstate(all="ignore"):
        return parameters.vector(np.array([by_class.get(row.free, row.value or 0.0) for row in rows]))


def draw(
    parameters: Parameters, vector: np.ndarray, table: Table, seed: np.random.SeedSequence, factors: bool
) -> pd.DataFrame:
    """The table with the items drawn, and left empty where a row lacks a covariate."""
    model = parameters.model
    items = {item.name: item for item in model.items}
    given = read_covariates(model, table, [each for each in conditioned_on(model) if each.name not in items])
    complete = np.flatnonzero(~np.isnan([np.zeros(len(table)), *given.values.values()]).any(axis=0))
    drawn = {name: np.full(len(table), np.nan) for name in [*items, *model.factors]}
    for start in range(0, len(complete), ROWS_AT_ONCE):
        rows = complete[start : start + ROWS_AT_ONCE]
        for name, values in _draw_block(parameters, vector, given.take(rows), seed.spawn(1)[0]).items():
            drawn[name][rows] = values
    columns = {name: _labelled(item, drawn[name]) for name, item in items.items()}
    columns |= {name: drawn[name] for name in model.factors if factors}
    frame = table.frame.set_axis([" ".join(str(name).split()) for name in table.frame.columns], axis=1)
    order = list(dict.fromkeys([*frame.columns, *columns]))
    kept = frame.loc[:, ~frame.columns.isin(list(columns))]
    return pd.concat([kept, pd.DataFrame(columns, index=frame.index)], axis=1)[order]


def _draw_block(
    parameters: Parameters, vector: np.ndarray, covariates: Covariates, seed: np.random.SeedSequence
) -> dict[str, np.ndarray]:
    """Where a product or an observed value feeds later variables, each pass with the same noise settles one more."""
    model, count = parameters.model, covariates.n_rows
    items = {item.name: item for item in model.items}
    feeding = [covariate for covariate in model.covariates if covariate.name in items]
    products = [slot for slot in model.slots if slot.kind == "product"]
    drawn = {name: np.zeros(count) for name in [*model.factors, *items]}
    seeds = seed.spawn(len(items) + 1)
    for remaining in reversed(range(1 + len(feeding) + len(products))):
        values, levels = dict(covariates.values), dict(covariates.levels)
        for covariate in feeding:
            labels, levels[covariate.name] = items[covariate.name].categories, covariate.levels
            meaning = [covariate.levels.index(label) if covariate.levels else float(label) for label in labels]
            values[covariate.name] = (
                np.take(meaning, drawn[covariate.name].astype(int)) if labels else drawn[covariate.name]
            )
        with np.errstate(all="ignore"):
            slots = slot_values(parameters, replace(covariates, values=values, levels=levels), vector[:, None])
        slots = {slot: np.nan_to_num(value[:, 0]) if remaining else value[:, 0] for slot, value in slots.items()}
        drawn = _one_pass(model, slots, drawn, seeds)
    return drawn


def _one_pass(
    model: Model, slots: SlotValues, previous: dict[str, np.ndarray], seeds: list[np.random.SeedSequence]
) -> dict[str, np.ndarray]:
    count = len(next(iter(previous.values())))
    if bad := [slot.parameter_name() for slot, value in slots.items() if not np.isfinite(value).all()]:
        raise ModelError(
            f"{listing(bad)} is impossible in some rows", "Keep variances positive and correlations within 1."
        )
    shifts = {name: slots.get(Slot("intercept", name), np.zeros(count)) for name in previous}
    for slot, value in slots.items():
        if slot.kind == "product":
            shifts[slot.target] = shifts[slot.target] + value * previous[slot.sources[0]] * previous[slot.sources[1]]
    linked = {
        name for slot in slots if slot.kind in ("path", "covariance") for name in slot.variables[slot.kind == "path" :]
    }
    core = [*model.factors, *(item.name for item in model.items if item.name in linked)]
    sizes, axes = np.linalg.eigh(np.eye(len(core)) + pair_matrix(slots, core, (count,)).T)
    if (sizes < -1e-7).any():
        cause = f"the correlations are not positive definite in {(sizes < -1e-7).any(axis=1).sum()} rows"
        raise ModelError(cause, "Weaken them, or add `@correlations positive`.")
    noise = np.random.default_rng(seeds[-1]).normal(size=(count, len(core), 1))
    noise = (axes * np.sqrt(sizes.clip(0))[:, None]) @ axes.swapaxes(1, 2) @ noise
    direct = np.reshape(
        [shifts[name] + np.sqrt(slots[Slot("variance", name)]) * noise[:, at, 0] for at, name in enumerate(core)],
        (len(core), count),
    )
    system = np.eye(len(core)) - slope_matrix(slots, core, (count,)).transpose(2, 0, 1)
    drawn = dict(zip(core, np.linalg.solve(system, direct.T[:, :, None])[:, :, 0].T))
    slopes = adjacency((slot.target, slot) for slot in slots if slot.kind in ("loading", "path"))  # type: ignore[type-var]
    for item, seed in zip(model.items, seeds):
        if item.name not in drawn:
            predictor = shifts[item.name] + sum(
                slots[slot] * drawn[slot.sources[0]] for slot in slopes.get(item.name, [])
            )  # type: ignore[index, attr-defined]
            extras = [slots[slot] for slot in item.extra_slots]
            if item.traits.categorical and len(item.categories) < 2:
                raise DataError(f"the categories of {item.name} are unknown", "Give its thresholds, or `@levels`.")
            if item.traits.cumulative and (np.diff(extras, axis=0) <= 0).any():
                raise ModelError(f"the thresholds of {item.name} do not ascend in every row", "Correct their values.")
            sampled = item.traits.sample(
                np.random.default_rng(seed), predictor, extras, item.settings(model.options.link)
            )
            drawn[item.name] = np.asarray(sampled, float)
    return drawn


def _labelled(item: Item, values: np.ndarray) -> object:
    whole = "Int64" if np.isnan(values).any() else "int64"
    if not item.traits.categorical:
        return pd.Series(values).astype(whole).array if item.traits.counts else values
    labels = pd.to_numeric(pd.Series(item.categories), errors="coerce")
    codes = np.nan_to_num(values, nan=-1).astype(int)
    if labels.isna().any():
        return pd.Categorical.from_codes(codes, item.categories, ordered=True)
    numbers = pd.Series(np.append(labels, np.nan)[codes])
    return (numbers.astype(whole) if (labels % 1 == 0).all() else numbers).array
