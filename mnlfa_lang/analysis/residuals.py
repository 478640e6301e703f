"""Observed against implied item means and covariances, in bins of a covariate."""

import numpy as np
import pandas as pd
from msgspec import Struct

from mnlfa_lang.analysis.measurement import category_scores
from mnlfa_lang.analysis.population import FEW_VALUES, Population, coarsened, quantile_bins
from mnlfa_lang.analysis.simulation import draw_sample
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.estimation.solution import Solution
from mnlfa_lang.ir.model import Model
from mnlfa_lang.syntax.formatter import quote

MAX_BINS = 8
USUAL_BIN = 50  # persons, at least
MIN_PERSONS = 10  # fewer would say little, and could give someone's responses away
NEIGHBOURS = 40  # later items with which an item's covariance is kept
SIMULATED = 20_000  # persons a bin


class Bin(Struct, frozen=True):
    """People whose coarse covariate lies between two values. The moments are each item's mean, then each pair's."""

    low: float
    high: float
    centre: float
    counts: list[int]
    moments: list[float | None]
    errors: list[float | None]


def observed_bins(model: Model, sample: Sample) -> dict[str, list[Bin]]:
    """By covariate. The name "" has everyone in one bin."""
    shares, scores = sample.weights / sample.weights.sum(), _scores(model, sample)
    found: dict[str, list[Bin]] = {}
    for name, values in {"": 0 * shares, **sample.covariates.values}.items() if not sample.from_moments else ():
        discrete = bool(sample.covariates.levels.get(name))
        values = values if discrete else coarsened(values, shares)
        distinct, bins = np.unique(values, return_inverse=True)
        if not discrete and len(distinct) > FEW_VALUES:
            bins = quantile_bins(values, int(np.clip(len(values) // USUAL_BIN, 2, MAX_BINS)))
        found[name] = []
        for members in (np.flatnonzero(bins == at) for at in range(bins.max() + 1)):
            counts, *statistics = _moments(scores[:, members], shares[members])
            moments, errors = ([None if np.isnan(x) else float(f"{x:.6g}") for x in each] for each in statistics)
            own = values[members]
            centre = np.average(own, weights=shares[members]).clip(own.min(), own.max())
            found[name].append(Bin(float(own.min()), float(own.max()), float(centre), counts.tolist(), moments, errors))
    return found


def residual_table(solution: Solution, population: Population, name: str, bins: list[Bin]) -> pd.DataFrame:
    """The implied moments are those of a large seeded simulation, which serves every kind of model alike."""
    model, frames = solution.model, []
    names, (first, second) = np.array([item.name for item in model.items], object), _pairs(len(model.items))
    titles = [
        *(f"{quote(each)}~1" for each in names),
        *(f"{quote(a)}~~{quote(b)}" for a, b in zip(names[first], names[second])),
    ]
    values = population.covariates.values.get(name, 0 * population.weights)
    levels = population.covariates.levels.get(name)
    for at, each in enumerate(bins):
        if max(each.counts) < MIN_PERSONS or not (inside := (values >= each.low) & (values <= each.high)).any():
            continue
        sample = draw_sample(solution, population.where(inside).spread(SIMULATED), np.random.SeedSequence(at))
        columns = {
            "value": levels[int(each.low)] if levels else each.centre,
            "name": titles,
            "item": [*names, *names[first]],
            "other": [*[None] * len(names), *names[second]],
            "n": each.counts,
            "observed": np.array(each.moments, float),
            "implied": _moments(_scores(model, sample), sample.weights)[1],
            "se": np.array(each.errors, float),
        }
        frames.append(pd.DataFrame(columns))
    table = pd.concat(frames, ignore_index=True).dropna(subset="observed") if frames else pd.DataFrame()
    return table.assign(z=lambda t: (t["observed"] - t["implied"]) / t["se"].where(t["se"] > 0)) if frames else table


def _pairs(n_items: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(n_items)
    return first[second - first <= NEIGHBOURS], second[second - first <= NEIGHBOURS]


def _scores(model: Model, sample: Sample) -> np.ndarray:
    scores = sample.responses.copy()
    for at, item in enumerate(model.items):
        if item.traits.categorical:
            scores[at] = np.append(category_scores(item), np.nan)[np.nan_to_num(scores[at], nan=-1).astype(int)]
    return scores


def _moments(scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The counts, the means and pairwise covariances, and their standard errors for independent rows."""
    seen, pairs = 1.0 * ~np.isnan(scores), _pairs(len(scores))
    with np.errstate(all="ignore"):
        means = np.nan_to_num(scores) @ weights / (seen @ weights)
        centred, mass = np.nan_to_num(scores - means[:, None]), (seen * weights) @ seen.T
        effective = mass**2 / ((seen * weights**2) @ seen.T)
        products, squares = ((centred**power * weights) @ centred.T**power / mass for power in (1, 2))
        covariances = products * effective / (effective - 1)
        errors = np.sqrt(np.maximum(squares - products**2, 0) / effective)
        statistics = (means, covariances[pairs]), (np.sqrt(np.diag(covariances / effective)), errors[pairs])
    counts = np.concatenate([seen.sum(axis=1), (seen @ seen.T)[pairs]]).astype(int)
    moments, errors = (np.where(counts >= MIN_PERSONS, np.concatenate(each), np.nan) for each in statistics)
    return counts, moments, errors
