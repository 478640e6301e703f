"""What a fit keeps of its data. It is all counts and averages, so it can be saved and shared."""

import hashlib
from dataclasses import replace

import numpy as np
from msgspec import Struct

from mnlfa_lang.data.covariates import Covariates
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.ir.model import Model


class Spread(Struct, frozen=True):
    mean: float
    sd: float
    low: float
    high: float

    @classmethod
    def around(cls, mean: float, sd: float) -> "Spread":
        """Where the least and greatest values are unknown, or must not be kept."""
        return cls(mean, sd, mean - 6 * sd, mean + 6 * sd)


class Counts(Struct, frozen=True):
    """`dropped` is by reason, and a row can have several."""

    n_dropped: int
    dropped: dict[str, int]
    n_missing: int
    n_responses: int
    group_sizes: list[float]
    n_clusters: int | None
    from_moments: bool
    n_units: int | None = None
    n_strata: int | None = None
    covariate_gaps: tuple[str, ...] = ()  # what was done about each covariate that used rows lack


def count(model: Model, sample: Sample) -> Counts:
    return Counts(
        n_dropped=sample.n_given - len(sample.rows),
        dropped=dict(sample.dropped),
        n_missing=int(np.isnan(sample.responses).sum()),
        n_responses=sample.responses.size,
        group_sizes=np.bincount(sample.groups, sample.weights, len(model.groups)).tolist(),
        n_clusters=None if sample.clusters is None else int(sample.clusters.max()) + 1,
        from_moments=sample.from_moments,
        n_units=None if sample.units is None else len(np.unique(sample.units)),
        n_strata=None if sample.strata is None else len(sample.strata.sizes),
        covariate_gaps=covariate_gaps(sample),
    )


def covariate_gaps(sample: Sample) -> tuple[str, ...]:
    idle = (
        f"{name} is missing in {gaps.sum()} rows, in which it bears on no response"
        for name, gaps in sample.filled.items()
        if name not in sample.modelled
    )
    return *(sample.incomplete.descriptions() if sample.incomplete else ()), *idle


def spreads(model: Model, sample: Sample) -> dict[str, Spread]:
    """Of the numeric covariates and the continuous items. An item's range is not kept: it would be two responses."""
    covariates = {
        name: values for name, values in sample.covariates.values.items() if not sample.covariates.levels[name]
    }
    responses = sample.by_item(model)
    items = {item.name: responses[item.name] for item in model.items if item.traits.in_response_units}
    found, weights = {}, sample.population_weights
    for name, values in (items | covariates).items():
        if (seen := ~np.isnan(values)).any():
            mean = float(np.average(values[seen], weights=weights[seen]))
            sd = float(np.sqrt(np.average((values[seen] - mean) ** 2, weights=weights[seen])))
            exact = name not in responses and not sample.from_moments
            found[name] = (
                Spread(mean, sd, float(values.min()), float(values.max())) if exact else Spread.around(mean, sd)
            )
    return found


def unlinked_covariates(model: Model, sample: Sample) -> Covariates:
    """An item that is also a covariate is shuffled, so that no row of covariates has its own person's response."""
    rng, items = np.random.default_rng(0), {item.name for item in model.items}
    values = {name: rng.permutation(each) if name in items else each for name, each in sample.covariates.values.items()}
    return replace(sample.covariates, values=values)


def fingerprint(model: Model, sample: Sample) -> str:
    """The same for two fits whose likelihoods can be compared."""
    digest = hashlib.sha256(repr(model.options.robust).encode())
    for at in sorted(range(len(model.items)), key=lambda at: model.items[at].name):
        item = model.items[at]
        digest.update(repr((item.name, item.traits.categorical or item.traits.counts)).encode())
        digest.update((np.nan_to_num(sample.responses[at].astype(float), nan=-1e300) + 0.0).astype("<f8").tobytes())
    for column in (sample.weights, *sample.design_arrays()):
        digest.update(column.round(9).astype("<f8").tobytes())
    digest.update(sample.incomplete.signature.encode() if sample.incomplete else b"")
    return digest.hexdigest()


def joint_fingerprint(parts: list[str]) -> str:
    """Of several imputations, in any order."""
    return hashlib.sha256(" ".join(sorted(parts)).encode()).hexdigest()
