"""A likelihood times independent priors, as an objective."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mnlfa_lang.engine.likelihood import Curvature, Evaluation, Likelihood
from mnlfa_lang.estimation.priors.densities import Density, Expansion, array_module
from mnlfa_lang.ir.expression import Array

NOT_ASKED = np.zeros(())  # an information


class LogPrior(Protocol):
    def evaluate(self, vector: np.ndarray, basis: np.ndarray, curvature: Curvature = "none") -> Evaluation:
        """As an objective does, with a value that is not finite outside the support."""

    def value(self, vector: Array) -> Array:
        """The log-density alone, which JAX can trace."""


class Product:
    """Of independent priors."""

    def __init__(self, parts: Sequence[LogPrior]) -> None:
        self.parts = parts

    def evaluate(self, vector: np.ndarray, basis: np.ndarray, curvature: Curvature = "none") -> Evaluation:
        first, *others = (part.evaluate(vector, basis, curvature) for part in self.parts)
        return Evaluation(*map(sum, zip(first, *others))) if others else first  # type: ignore[arg-type]

    def value(self, vector: Array) -> Array:
        return sum(part.value(vector) for part in self.parts)


class WithPriors:
    """Its `loglik`, in the optimisers' word, is the log-posterior up to a constant."""

    def __init__(self, likelihood: Likelihood, prior: LogPrior) -> None:
        self.likelihood, self.prior = likelihood, prior
        self.n_obs, self.n_rows, self.closed_form = likelihood.n_obs, likelihood.n_rows, likelihood.closed_form
        self.positive_curvature = likelihood.positive_curvature

    def evaluate(self, vector: np.ndarray, basis: np.ndarray, curvature: Curvature = "none") -> Evaluation:
        point, prior = self.likelihood.evaluate(vector, basis, curvature), self.prior.evaluate(vector, basis, curvature)
        if not all(np.isfinite(part).all() for part in prior):
            return point._replace(loglik=-np.inf)
        information = point.information if curvature == "none" else point.information + prior.information
        return Evaluation(point.loglik + prior.loglik, point.gradient + prior.gradient, information)

    def loglik(self, vector: np.ndarray) -> float:
        prior = log_density(self.prior, vector)
        return prior + self.likelihood.loglik(vector) if np.isfinite(prior) else -np.inf


def log_density(prior: LogPrior, vector: np.ndarray) -> float:
    value = float(prior.value(vector))
    return value if np.isfinite(value) else -np.inf


class Shared(NamedTuple):
    """The readings with one density. With a `power`, it is on exp(power x reading), as for a variance.

    `jacobian` makes it a density for the reading itself, which a sampler needs and a mode as reported must not have.
    """

    members: np.ndarray | slice
    density: Density
    power: float = 0.0
    jacobian: bool = False

    def at(self, read: Array) -> Expansion:
        if not self.power:
            return self.density.at(read[self.members])
        log = self.power * read[self.members]
        value, slope, bend = self.density.at(x := array_module(log).exp(log))
        by_log = slope * x + self.jacobian
        return value + self.jacobian * log, self.power * by_log, self.power**2 * (bend * x - slope) * x


class Marginals:
    """Independent priors on `readings` @ vector - `origins`."""

    def __init__(self, readings: np.ndarray, origins: np.ndarray, shared: Sequence[Shared]) -> None:
        self.readings, self.origins, self.shared = readings, origins, shared
        self._last = np.eye(0), np.zeros(0), np.eye(0)  # normal priors keep one information along a basis

    def evaluate(self, vector: np.ndarray, basis: np.ndarray, curvature: Curvature = "none") -> Evaluation:
        read = self.readings @ vector - self.origins
        values, slopes, curvatures = self._expanded(read)
        information = NOT_ASKED
        if curvature != "none":
            information = self._information(basis, curvatures if curvature == "observed" else np.abs(curvatures))
        return Evaluation(float(values.sum()), slopes @ self.readings @ basis, information)

    def value(self, vector: Array) -> Array:
        read = self.readings @ vector - self.origins
        return sum(each.at(read)[0].sum() for each in self.shared)

    def gradients(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values and gradients at [point, entry]."""
        values, slopes, _ = self._expanded((vectors @ self.readings.T - self.origins).T)
        return values.sum(axis=0), slopes.T @ self.readings

    def _expanded(self, read: np.ndarray) -> np.ndarray:
        found = np.empty((3, *read.shape))
        for each in self.shared:
            found[:, each.members] = each.at(read)
        return found

    def _information(self, basis: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
        if basis is not self._last[0] or not np.array_equal(curvatures, self._last[1]):
            along = self.readings @ basis
            self._last = basis, curvatures, along.T * curvatures @ along
        return self._last[2]
