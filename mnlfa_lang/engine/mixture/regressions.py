"""The distribution of the incomplete covariates and the auxiliary columns, as a chain of regressions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mnlfa_lang.data.compression import row_classes
from mnlfa_lang.data.missing.coding import Coding, stacked
from mnlfa_lang.data.missing.incomplete import Incomplete
from mnlfa_lang.engine.quadrature.cells import LOWEST

TILT_DEGREE = 3
CLASSES_AT_ONCE = 1024


class NormalRegression:
    """Its parameters are the coefficients and the log SD. A row whose outcome is missing adds nothing."""

    def __init__(self, predictors: np.ndarray, outcome: np.ndarray) -> None:
        self.seen = ~np.isnan(outcome[0])
        self.predictors, self.outcome = predictors * self.seen, np.nan_to_num(outcome[0])
        self.size = len(predictors) + 1

    def start(self, weights: np.ndarray) -> np.ndarray:
        weighted = self.predictors * weights
        slopes = np.linalg.lstsq(weighted @ self.predictors.T, weighted @ self.outcome, rcond=1e-10)[0]
        variance = np.average((self.outcome - slopes @ self.predictors) ** 2, weights=weights * self.seen)
        return np.append(slopes, np.log(variance) / 2)

    def log_density(self, parameters: np.ndarray) -> np.ndarray:
        return -(self._residuals(parameters) ** 2) / 2 - (parameters[-1] + np.log(2 * np.pi) / 2) * self.seen

    def scores(self, parameters: np.ndarray) -> np.ndarray:
        residuals = self._residuals(parameters)
        return np.vstack([self.predictors * (residuals * np.exp(-parameters[-1])), residuals**2 - self.seen])

    def information(self, parameters: np.ndarray, weights: np.ndarray) -> np.ndarray:
        residuals, scaled = self._residuals(parameters), self.predictors * np.exp(-parameters[-1])
        across = 2 * scaled @ (weights * residuals)
        return np.block([[scaled * weights @ scaled.T, across[:, None]], [across, 2 * weights @ residuals**2]])

    def _residuals(self, parameters: np.ndarray) -> np.ndarray:
        return (self.outcome - parameters[:-1] @ self.predictors) * np.exp(-parameters[-1])


class LogisticRegression:
    """Multinomial, with coefficients for each category but the first. A row whose outcome is missing adds nothing."""

    def __init__(self, predictors: np.ndarray, outcome: np.ndarray) -> None:
        self.seen = ~np.isnan(outcome[0])
        self.predictors, self.outcome = predictors * self.seen, np.nan_to_num(outcome)
        self.size = len(predictors) * len(outcome)

    def start(self, weights: np.ndarray) -> np.ndarray:
        return np.zeros(self.size)

    def log_density(self, parameters: np.ndarray) -> np.ndarray:
        logits, log_total = self._logits(parameters)
        return ((self.outcome * logits).sum(axis=0) - log_total) * self.seen

    def scores(self, parameters: np.ndarray) -> np.ndarray:
        return self._by_predictor(self.outcome - self._chances(parameters))

    def information(self, parameters: np.ndarray, weights: np.ndarray) -> np.ndarray:
        spread, width = self._by_predictor(self._chances(parameters)), len(self.predictors)
        found = -(spread * weights @ spread.T)
        for start in range(0, self.size, width):
            own = slice(start, start + width)
            found[own, own] += spread[own] * weights @ self.predictors.T
        return found

    def _logits(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = parameters.reshape(len(self.outcome), -1) @ self.predictors
        peak = logits.max(axis=0, initial=0.0)
        return logits, peak + np.log(np.exp(-peak) + np.exp(logits - peak).sum(axis=0))

    def _chances(self, parameters: np.ndarray) -> np.ndarray:
        logits, log_total = self._logits(parameters)
        return np.exp(logits - log_total)

    def _by_predictor(self, by_category: np.ndarray) -> np.ndarray:
        return (by_category[:, None] * self.predictors).reshape(self.size, -1)


class _TiltMoments(NamedTuple):
    """By class of rows with the same predictors: the log of the normalising sum, and the moments of the powers."""

    log_totals: np.ndarray
    means: np.ndarray
    products: np.ndarray


class TiltedRegression:
    """A covariate's observed distribution, times exp(x * a linear predictor + a polynomial in x), normalised.

    It is a normal regression if that distribution is normal, and otherwise keeps its shape and its range. The
    polynomial narrows it, and undoes the selection of the rows in which it was observed.
    """

    def __init__(self, predictors: np.ndarray, outcome: np.ndarray, coding: Coding) -> None:
        self.classes = row_classes(predictors)
        self.predictors = predictors[:, np.unique(self.classes, return_index=True)[1]]
        degrees = np.arange(1, min(TILT_DEGREE, len(coding.points) - 1) + 1)[:, None]
        at_points, self.log_masses = np.array(coding.points) ** degrees, np.log(coding.masses)
        sizes = np.sqrt(at_points**2 @ coding.masses)[:, None]
        self.at_points, self.powers = at_points / sizes, outcome**degrees / sizes
        self.size = len(predictors) + len(degrees) - 1
        self._last: tuple[bytes, _TiltMoments] | None = None  # the density and both derivatives need the same

    def start(self, weights: np.ndarray) -> np.ndarray:
        return np.zeros(self.size)

    def log_density(self, parameters: np.ndarray) -> np.ndarray:
        slopes, shape = self._tilt(parameters)
        log_totals = self._moments(parameters).log_totals
        return slopes[self.classes] * self.powers[0] + shape @ self.powers[1:] - log_totals[self.classes]

    def scores(self, parameters: np.ndarray) -> np.ndarray:
        residuals = self.powers - self._moments(parameters).means[:, self.classes]
        return np.vstack([self.predictors[:, self.classes] * residuals[0], residuals[1:]])

    def information(self, parameters: np.ndarray, weights: np.ndarray) -> np.ndarray:
        _, means, products = self._moments(parameters)
        covariances = (products - means[:, None] * means) * np.bincount(self.classes, weights)
        first, across = self.predictors * covariances[0, 0] @ self.predictors.T, self.predictors @ covariances[0, 1:].T
        return np.block([[first, across], [across.T, covariances[1:, 1:].sum(axis=2)]])

    def _tilt(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each class's coefficient of x, and those of the higher powers."""
        return parameters[: len(self.predictors)] @ self.predictors, parameters[len(self.predictors) :]

    def _moments(self, parameters: np.ndarray) -> _TiltMoments:
        if (last := self._last) and last[0] == parameters.tobytes():
            return last[1]
        (slopes, shape), degree = self._tilt(parameters), len(self.at_points)
        shared = (self.log_masses + shape @ self.at_points[1:])[:, None]
        products = (self.at_points[:, None] * self.at_points).reshape(degree**2, -1)
        table, peaks = np.vstack([np.ones(len(shared)), self.at_points, products]), np.empty(len(slopes))
        sums = np.empty((len(table), len(slopes)))
        for start in range(0, len(slopes), CLASSES_AT_ONCE):
            some = slice(start, start + CLASSES_AT_ONCE)
            logs = np.outer(self.at_points[0], slopes[some]) + shared
            peaks[some] = logs.max(axis=0)
            logs -= peaks[some]
            sums[:, some] = table @ np.exp(np.maximum(logs, LOWEST, out=logs), out=logs)
        means = sums[1:] / sums[0]
        found = _TiltMoments(peaks + np.log(sums[0]), means[:degree], means[degree:].reshape(degree, degree, -1))
        self._last = parameters.tobytes(), found
        return found


Regression = NormalRegression | LogisticRegression | TiltedRegression


def _regression(coding: Coding, predictors: np.ndarray, outcome: np.ndarray) -> Regression:
    if coding.points:
        return TiltedRegression(predictors, outcome, coding)
    return (LogisticRegression if coding.categories else NormalRegression)(predictors, outcome)


class RegressionChain:
    """Of rows with no gap in a modelled covariate. Densities and scores are by row, which is the last axis."""

    def __init__(self, columns: Incomplete) -> None:
        count = columns.components.shape[1]
        predictors = [np.ones((1, count)), stacked(columns.given, columns.values, count)]
        self.links: list[Regression] = []

        def add(coding: Coding) -> None:
            outcome = coding.coded(columns.values[coding.name])
            self.links.append(_regression(coding, np.vstack(predictors), outcome))
            gaps = np.isnan(outcome[:1])
            predictors.extend([np.nan_to_num(outcome), *[gaps] * bool(gaps.any())])

        for coding in columns.modelled:
            add(coding)
        predictors.append(columns.components)
        for coding in columns.auxiliary:
            add(coding)

    def start(self, weights: np.ndarray) -> np.ndarray:
        return np.concatenate([link.start(weights) for link in self.links])

    def log_density(self, parameters: np.ndarray) -> np.ndarray:
        return np.sum([link.log_density(parameters[own]) for link, own in self._parts()], axis=0)

    def scores(self, parameters: np.ndarray) -> np.ndarray:
        return np.vstack([link.scores(parameters[own]) for link, own in self._parts()])

    def information(self, parameters: np.ndarray, weights: np.ndarray) -> np.ndarray:
        found = np.zeros((len(parameters),) * 2)
        for link, own in self._parts():
            found[own, own] = link.information(parameters[own], weights)
        return found

    def _parts(self) -> Iterator[tuple[Regression, slice]]:
        start = 0
        for link in self.links:
            yield link, slice(start, start := start + link.size)
