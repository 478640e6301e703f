"""The log-posterior at all the chains' positions at once, in NumPy, so that nothing is compiled for one model."""

from collections.abc import Callable
from functools import partial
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
    """Of [point, coordinate]. `rough` gives values and gradients. Without `exact`, those are the exact ones."""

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
    eye, totals = np.eye(probes.shape[1]), Totals(likelihood) if Totals.serves(likelihood) else None
    loglik: ValueAndGradient = totals or (lambda vector: likelihood.evaluate(vector, eye)[:2])
    on_fixed_nodes = totals and _on_fixed_nodes(likelihood, totals, probes)
    # Otherwise the likelihood has threads of its own, or takes less time than handing it to one.
    threaded = totals and (not likelihood.closed_form or likelihood.rows.responses.size > SplitSampler.threaded)

    def with_prior(loglik: ValueAndGradient, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = prior.gradients(vectors)
        for at, (value, gradient) in enumerate((in_parallel if threaded else map)(loglik, vectors)):
            values[at] += value
            gradients[at] += gradient
        return values, gradients

    if not on_fixed_nodes:
        return LogPosterior(partial(with_prior, loglik))
    return LogPosterior(partial(with_prior, on_fixed_nodes), lambda vectors: with_prior(loglik, vectors)[0])


def _on_fixed_nodes(likelihood: Likelihood, exact: Totals, probes: np.ndarray) -> ValueAndGradient | None:
    """On the fewest nodes that guide a trajectory well when they stay in place. None if there are none."""
    plan, structure = likelihood.plan, likelihood.structure
    if not structure.quadrature or structure.n_conditioned or plan.method == "qmc":
        return None
    centre, found = probes[0], [exact(each) for each in probes[1:]]
    inside = np.isfinite([value for value, _ in found])
    if 2 * inside.sum() < len(inside):
        return None
    probes, gradients = probes[1:][inside], np.array([gradient for _, gradient in found])[inside]
    fewer = [count for count in SplitSampler.nodes if count < plan.items and not plan.fine]
    for count in [*fewer, plan.items]:
        totals = Totals(likelihood.with_plan(items=count), placed_at=centre)
        errors = np.array([totals(each)[1] for each in probes]) - gradients
        bias = errors.mean(axis=0)
        # About the variance that the rest of the error adds to the log-likelihood.
        if np.mean(((errors - bias) @ (probes - centre).T) ** 2) < SplitSampler.rough_variance:
            return _without(bias, totals, centre)
    return None


def _without(bias: np.ndarray, totals: Totals, centre: np.ndarray) -> ValueAndGradient:
    def corrected(vector: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = totals(vector)
        return value - bias @ (vector - centre), gradient - bias

    return corrected
