"""Draws responses from a model."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mnlfa_lang.compiler.implied import SlotValues, pair_matrix, slope_matrix, slot_values
from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.data.covariates import Covariates
from mnlfa_lang.data.sample import Sample, conditioned_on, read_covariates
from mnlfa_lang.data.table import Table, as_pandas_counts
from mnlfa_lang.data.units import check_shared, read_units
from mnlfa_lang.errors import DataError, ModelError, OptionError, listing, suggest
from mnlfa_lang.estimation.solution import Solution
from mnlfa_lang.families.family import Settings
from mnlfa_lang.ir.model import Item, Model, Slot
from mnlfa_lang.syntax.characters import tidy

ROWS_AT_ONCE = 10_000
MAX_LOG_COUNT = 35
UNWRITTEN = {"intercept": 0.0, "variance": 1.0, "covariance": 0.0}


class MissingValues(ModelError):
    """A model to simulate from has parameters without values."""


def given_vector(parameters: Parameters, values: Mapping[str, float]) -> np.ndarray:
    """From `values` (by name or label), then fixed and starting values, then defaults for what is not written."""
    rows = parameters.rows
    positions = parameters.labelled | {row.name: at for at, row in enumerate(rows)}
    by_class: dict[object, float] = {}
    derived = {each.name for each in (*parameters.model.definitions, *parameters.model.formulas)}
    for name, value in values.items():
        if name in derived:  # so that a fit's whole column of estimates can be passed
            continue
        at = positions.get(name, positions.get(str(name).replace(" ", "")))
        if at is None:
            raise ModelError(f"there is no parameter {name}", suggest(str(name), positions, "parameters"))
        if not isinstance(value, Real):
            raise OptionError(f"the value of {name} is not a number", "Give one number for each name.")
        row = rows[at]
        settled = row.value if row.free is None else by_class.setdefault(row.free, value)
        if settled != value and not row.formula:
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
    complete = np.flatnonzero(given.complete)
    drawn = {name: np.full(len(table), np.nan) for name in [*items, *model.factors]}
    units = np.arange(len(table))
    if model.nesting:
        units = read_units(model, table)
        check_shared(model, table, units, np.zeros((len(items), len(table))), drawn | dict(given.values))
    complete = complete[np.argsort(units[complete], kind="stable")]
    leaders = np.searchsorted(units[complete], units[complete])  # the first row of each row's unit
    for start, stop in itertools.pairwise([*np.unique(leaders[::ROWS_AT_ONCE]), len(complete)]):
        rows, own = complete[start:stop], leaders[start:stop] - start
        for name, values in _draw_block(parameters, vector, given.take(rows), seed.spawn(1)[0], own).items():
            drawn[name][rows] = values
    columns = {name: _labelled(item, drawn[name]) for name, item in items.items()}
    columns |= {name: drawn[name] for name in model.factors if factors}
    for name in (name for name, levels in given.levels.items() if levels and name in table.labels):
        codes = np.nan_to_num(given.values[name], nan=-1).astype(int)  # without their labels they would be numbers
        columns[name] = pd.Categorical.from_codes(codes, pd.Index(given.levels[name]))
    frame = table.frame.set_axis([tidy(str(name)) for name in table.frame.columns], axis=1)
    order = list(dict.fromkeys([*frame.columns, *columns]))
    kept = frame.loc[:, ~frame.columns.isin(list(columns))]
    return pd.concat([kept, pd.DataFrame(columns, index=frame.index)], axis=1)[order].set_axis(
        as_pandas_counts(frame.index)
    )


def draw_sample(solution: Solution, covariates: Covariates, seed: np.random.SeedSequence) -> Sample:
    """People like those who were fitted, for what a saved fit has no data to do."""
    model = solution.model
    drawn = _draw_block(solution.parameters, solution.vector, covariates, seed, np.arange(covariates.n_rows))
    sample = Sample.of(np.array([drawn[item.name] for item in model.items]), _with_responses(covariates, model, drawn))
    return replace(sample, groups=covariates.values[model.group.name].astype(int)) if model.group else sample


def _draw_block(
    parameters: Parameters,
    vector: np.ndarray,
    covariates: Covariates,
    seed: np.random.SeedSequence,
    leaders: np.ndarray,
) -> dict[str, np.ndarray]:
    """Where a product or an observed value feeds later variables, each pass with the same noise settles one more.

    Each row takes the level-2 variables of the row in `leaders`.
    """
    model, count = parameters.model, covariates.n_rows
    items = {item.name: item for item in model.items}
    feeding = [covariate for covariate in model.covariates if covariate.name in items]
    products = [slot for slot in model.slots if slot.kind == "product"]
    drawn = {name: np.zeros(count) for name in [*model.factors, *items]}
    seeds = seed.spawn(len(items) + 1)
    for remaining in reversed(range(1 + len(feeding) + len(products))):
        with np.errstate(all="ignore"):
            by_point = slot_values(parameters, _with_responses(covariates, model, drawn), vector[:, None])
        slots = {slot: np.nan_to_num(value[:, 0]) if remaining else value[:, 0] for slot, value in by_point.items()}
        if bad := [slot.parameter_name() for slot, value in slots.items() if not np.isfinite(value).all()]:
            remedy = "Keep variances positive and correlations within 1."
            raise ModelError(f"{listing(bad)} is impossible in some rows", remedy)
        drawn = _one_pass(model, slots, drawn, seeds, leaders)
    return drawn


def _with_responses(covariates: Covariates, model: Model, drawn: dict[str, np.ndarray]) -> Covariates:
    """Add the items that are also covariates."""
    items = {item.name: item for item in model.items}
    values, levels = dict(covariates.values), dict(covariates.levels)
    for covariate in (each for each in model.covariates if each.name in items):
        name = covariate.name
        values[name], levels[name] = drawn[name], covariate.levels
        if labels := items[name].categories:
            meanings = [covariate.levels.index(label) if covariate.levels else float(label) for label in labels]
            values[name] = np.take(meanings, drawn[name].astype(int))
    return replace(covariates, values=values, levels=levels)


def _one_pass(
    model: Model,
    slots: SlotValues,
    previous: dict[str, np.ndarray],
    seeds: list[np.random.SeedSequence],
    leaders: np.ndarray,
) -> dict[str, np.ndarray]:
    predictors = {name: slots.get(Slot("intercept", name), np.zeros_like(previous[name])).copy() for name in previous}
    for slot, value in slots.items():
        if slot.kind == "product":
            predictors[slot.target] += value * previous[slot.sources[0]] * previous[slot.sources[1]]
    drawn = _draw_jointly(model, slots, predictors, np.random.default_rng(seeds[-1]), leaders)
    scores = {item.name: drawn.pop(item.name) for item in model.items if item.name in drawn and not item.normal}
    for slot, value in slots.items():
        if slot.kind in ("loading", "path") and slot.target not in drawn:
            predictors[slot.target] += value * drawn[slot.sources[0]]
    for item, seed in zip(model.items, seeds):
        if item.name not in drawn:
            settings = item.settings(model.options.link)
            settings |= {"normal_score": scores[item.name]} if item.name in scores else {}
            drawn[item.name] = _draw_item(item, predictors[item.name], slots, settings, seed)
    return drawn | {name: drawn[name][leaders] for name in model.shared}


def _draw_jointly(
    model: Model, slots: SlotValues, intercepts: dict[str, np.ndarray], rng: np.random.Generator, leaders: np.ndarray
) -> dict[str, np.ndarray]:
    """The factors, and the normal items that predict something or covary.

    A binary or ordinal item that covaries gets its residual's normal score.
    """
    linked = {slot.sources[0] for slot in slots if slot.kind in ("path", "covariance")}
    linked |= {slot.target for slot in slots if slot.kind == "covariance"}
    names = [*model.factors, *(item.name for item in model.items if item.name in linked)]
    if not names:
        return {}
    shape, eye = intercepts[names[0]].shape, np.eye(len(names))
    sizes, axes = np.linalg.eigh(eye + pair_matrix(slots, names, shape).T)
    if n_bad := (sizes < -1e-7).any(axis=1).sum():
        cause = f"the correlations are not positive definite in {n_bad} rows"
        raise ModelError(cause, "Weaken them, or add `@correlations positive`.")
    root = (axes * np.sqrt(sizes.clip(0))[:, None]) @ axes.swapaxes(1, 2)
    noise = (root @ rng.normal(size=(*shape, len(names), 1)))[:, :, 0].T
    noise = np.array([own[leaders] if name in model.shared else own for name, own in zip(names, noise)])
    normal = np.array([Slot("variance", name) in slots for name in names])
    direct = np.array([
        intercepts[name] + np.sqrt(slots[Slot("variance", name)]) * z if is_normal else z
        for name, z, is_normal in zip(names, noise, normal)
    ])  # fmt: skip
    slopes = slope_matrix(slots, names, shape) * normal[:, None, None]
    try:
        solved = np.linalg.solve(eye - slopes.transpose(2, 0, 1), direct.T[:, :, None])
    except np.linalg.LinAlgError:
        raise ModelError("a feedback loop has no solution", "Keep the product of its paths away from 1.") from None
    return dict(zip(names, solved[:, :, 0].T))


def _draw_item(
    item: Item, predictor: np.ndarray, slots: SlotValues, settings: Settings, seed: np.random.SeedSequence
) -> Any:
    extras = [slots[slot] for slot in item.extra_slots]
    if item.traits.categorical and len(item.categories) < 2:
        raise DataError(f"the categories of {item.name} are unknown", "Give its thresholds, or `@levels`.")
    if item.traits.cumulative and (np.diff(extras, axis=0) <= 0).any():
        raise ModelError(f"the thresholds of {item.name} do not ascend in every row", "Correct their values.")
    if item.traits.counts and predictor.max() > MAX_LOG_COUNT:
        raise ModelError(f"the counts of {item.name} are too large to draw", "Give its values on the log scale.")
    return np.asarray(item.traits.sample(np.random.default_rng(seed), predictor, extras, settings), float)


def _labelled(item: Item, values: np.ndarray) -> Any:
    """A column in the item's own labels."""
    if not item.traits.categorical:
        return _whole(values) if item.traits.counts else values
    codes = np.nan_to_num(values, nan=-1).astype(int)
    labels = pd.to_numeric(pd.Series(item.categories), errors="coerce")
    if labels.isna().any():
        column = pd.Categorical.from_codes(codes, pd.Index(item.categories), ordered=True)
        return column.set_categories(pd.Index(item.declared or item.categories))
    numbers = np.append(labels, np.nan)[codes]
    return _whole(numbers) if (labels % 1 == 0).all() else numbers


def _whole(numbers: np.ndarray) -> Any:
    return pd.Series(numbers).astype("Int64").array if np.isnan(numbers).any() else numbers.astype(np.int64)
