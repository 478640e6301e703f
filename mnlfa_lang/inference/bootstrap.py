"""The nonparametric bootstrap: of clusters where there are any, otherwise of rows, within strata or groups."""

import functools
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pandas as pd

from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.compiler.plan import IntegrationPlan
from mnlfa_lang.data.compression import members_of
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.engine.factory import likelihood_of
from mnlfa_lang.engine.runtime.runner import computing
from mnlfa_lang.errors import DataError, ModelError
from mnlfa_lang.estimation.problem import Problem
from mnlfa_lang.estimation.signs import with_conventional_signs
from mnlfa_lang.estimation.solve import Fitted, solve
from mnlfa_lang.inference.replication import replicate, replication_seeds
from mnlfa_lang.inference.tables import critical_value, reported_names, reported_values
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.options import DESIGN_OPTIONS, Options
from mnlfa_lang.ir.priors.assignment import refuse_priors


@dataclass(frozen=True)
class Bootstrap:
    """What `Fit.bootstrap` returns.

    Attributes
    ----------
    parameters
        Each parameter with its draws' SD and percentile interval.
    draws
        The estimates from each resample.
    n_failed
        The number of refits that were not trustworthy, and are left out.
    """

    parameters: pd.DataFrame
    draws: pd.DataFrame
    n_failed: int

    def _repr_html_(self) -> str:
        return f"<p>{len(self.draws)} resamples used, {self.n_failed} failed</p>{self.parameters.to_html(index=False)}"


def bootstrap(
    fitted: Fitted, replications: int, seed: int | None, level: float, executor: Executor | None
) -> Bootstrap:
    solution, likelihood = fitted.solution, fitted.likelihood
    refuse_priors(solution.model, "the bootstrap's intervals")
    solution.refuse_two_step("the bootstrap", "Its own errors allow for both steps already.")
    critical_value(level)
    seeds = replication_seeds(replications, seed, least=2)
    if likelihood.sample.from_moments:
        raise DataError("summary statistics cannot be resampled", "Fit the raw data.")
    if not solution.trustworthy:
        raise ModelError("a bootstrap needs an identified, converged fit", "Mend the model first.")
    if likelihood.sample.replicates:
        cause = "replicate weights do not say which rows share a cluster, so they cannot be resampled"
        raise DataError(
            cause, "The fit's own errors are from refits already. Or give `@strata` and `@cluster` instead."
        )
    model = without_design(solution.model)
    draw = functools.partial(_replicate, model, likelihood.sample, likelihood.plan, solution.vector, fitted.units)
    found = [each for each in replicate("Bootstrap", draw, seeds, executor) if isinstance(each, np.ndarray)]
    names = reported_names(model)
    draws = pd.DataFrame(np.reshape(found, (-1, len(names))), columns=names)
    columns = {
        "name": names,
        "est": reported_values(solution.parameters, solution.vector),
        "se": draws.std().where(draws.nunique() > 1).to_numpy(),
        "lower": draws.quantile((1 - level) / 2).to_numpy(),
        "upper": draws.quantile((1 + level) / 2).to_numpy(),
    }
    return Bootstrap(pd.DataFrame(columns, index=names), draws, len(seeds) - len(found))


def _replicate(
    model: Model,
    sample: Sample,
    plan: IntegrationPlan,
    start: np.ndarray,
    units: dict[str, float],
    seed: np.random.SeedSequence,
) -> np.ndarray | None:
    drawn = sample.reweighted(_resample(sample, np.random.default_rng(seed)))
    with computing():
        vector = refit(model, drawn, plan, start, units)
    return None if vector is None else reported_values(Parameters(model), vector)


def without_design(model: Model) -> Model:
    """For refits, of which only the estimates count."""
    plain = {name: getattr(Options(), name) for name in (*DESIGN_OPTIONS, "optimizer")}
    return msgspec.structs.replace(model, options=replace(model.options, **plain))


def refit(
    model: Model, sample: Sample, plan: IntegrationPlan, start: np.ndarray, units: dict[str, float]
) -> np.ndarray | None:
    """The maximum near `start`, or None if it is not trustworthy."""
    fitted = solve(Problem(likelihood_of(model, sample, plan), start, units))
    solution, noise = fitted.solution, 6 * fitted.solution.integration_error
    # A first loading near 0 would otherwise turn whole replicates around.
    turned = with_conventional_signs(fitted.likelihood, solution.vector, solution.loglik, noise, like=start)
    if not solution.trustworthy:
        return None
    return solution.vector if turned is None else turned


def _resample(sample: Sample, rng: np.random.Generator) -> np.ndarray:
    """What multiplies each row's weight. Without strata, each group keeps its size unless a cluster spans two."""
    unit_of = next(each for each in (sample.clusters, sample.units, np.arange(len(sample.weights))) if each is not None)
    if sample.strata:
        return _within_strata(sample.strata.of_every_unit(unit_of), rng)[unit_of]
    strata = np.zeros(unit_of.max() + 1, int)
    strata[unit_of] = sample.groups
    if (strata[unit_of] != sample.groups).any():
        strata[:] = 0
    counts = np.zeros(len(strata))
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        counts += np.bincount(rng.choice(members, len(members)), minlength=len(strata))
    return counts[unit_of]


def _within_strata(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rao and Wu's bootstrap draws n - 1 of a stratum's n units; n draws would halve the variance where n is 2.

    A lone unit counts twice or not at all, which is the variance that the sandwich gives it.
    """
    factors = np.zeros(len(strata))
    for members in members_of(strata):
        size = len(members)
        if size == 1:
            factors[members] = 2 * rng.integers(2)
        else:
            factors[members] = np.bincount(rng.integers(size, size=size - 1), minlength=size) * size / (size - 1)
    return factors
