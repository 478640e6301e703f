"""The log-posterior at all the chains' positions at once, in NumPy, so that nothing is compiled for one model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.runtime.devices import in_parallel
from mnlfa_lang.engine.totals import Totals
from mnlfa_lang.estimation.optimizers.callback import ValueAndGradient
from mnlfa_lang.estimation.priors.model_prior import ModelPrior
from mnlfa_lang.estimation.tuning import SplitSampler

# From a density's gradients at the points that a map gives, to those at its own points with the log Jacobian's added.
PullBack = Callable[[np.ndarray], np.ndarray]
Map = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, PullBack]]


class LogPosterior(NamedTuple):
    """Of [point, coordinate]. `rough` gives values and gradients. They are exact unless there is an `exact` value too."""

    rough: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    exact: Callable[[np.ndarray], np.ndarray] | None = None

    def through(self, change: Map) -> "LogPosterior":
        """In the coordinates that `change` takes to the present ones."""

        def rough(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            changed, log_jacobians, pull_back = change(points)
            values, gradients = self.rough(changed)
            return values + log_jacobians, pull_back(gradients)

        def exact(points: np.ndarray) -> np.ndarray:
            assert self.exact
            changed, log_jacobians, _ = change(points)
            return self.exact(changed) + log_jacobians

        return LogPosterior(rough, exact if self.exact else None)


def log_posterior(likelihood: Likelihood, prior: ModelPrior, probes: np.ndarray) -> LogPosterior:
    """Of the vector. The `probes` [point, entry] are its centre, and then points about as spread as the posterior."""
    eye, in_one_call = np.eye(probes.shape[1]), Totals.serves(likelihood)
    on_fixed_nodes = _on_fixed_nodes(likelihood, probes) if in_one_call else None
    loglik = on_fixed_nodes or (Totals(likelihood) if in_one_call else lambda at: likelihood.evaluate(at, eye)[:2])
    # Otherwise the likelihood has threads of its own, or would take less time than handing it to one.
    threaded = in_one_call and (not likelihood.closed_form or likelihood.rows.responses.size > SplitSampler.threaded)

    def rough(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = prior.gradients(vectors)
        for at, (value, gradient) in enumerate((in_parallel if threaded else map)(loglik, vectors)):
            values[at] += value
            gradients[at] += gradient
        return values, gradients

    def exact(vectors: np.ndarray) -> np.ndarray:
        logliks = [likelihood.by_row(each) @ likelihood.rows.weights for each in vectors]
        return prior.gradients(vectors)[0] + logliks

    return LogPosterior(rough, exact if on_fixed_nodes else None)


def _on_fixed_nodes(likelihood: Likelihood, probes: np.ndarray) -> ValueAndGradient | None:
    """On the fewest nodes that guide a trajectory well when they stay in place. None if there are none."""
    plan, structure = likelihood.plan, likelihood.structure
    if not structure.quadrature or structure.n_conditioned or plan.method == "qmc":
        return None
    eye, offsets = np.eye(probes.shape[1]), probes[1:] - probes[0]
    exact = np.array([likelihood.evaluate(each, eye).gradient for each in probes[1:]])
    fewer = [count for count in SplitSampler.nodes if count < plan.items and not plan.fine]
    for count in [*fewer, plan.items]:
        totals = Totals(likelihood.with_plan(items=count), placed_at=probes[0])
        errors = np.array([totals(each)[1] for each in probes[1:]]) - exact
        bias = errors.mean(axis=0)
        # About the variance that the rest of the error adds to the log-likelihood.
        print("nodes", count, np.mean(((errors - bias) @ offsets.T) ** 2))
        if np.mean(((errors - bias) @ offsets.T) ** 2) < SplitSampler.rough_variance:
            return _without(bias, totals, probes[0])
    return None


def _without(bias: np.ndarray, totals: Totals, centre: np.ndarray) -> ValueAndGradient:
    def corrected(vector: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = totals(vector)
        return value - bias @ (vector - centre), gradient - bias

    return corrected
