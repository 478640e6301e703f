"""The sample's covariates as a coarse distribution: enough to average over, and with no one's exact values."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mnlfa_lang.data.covariates import Covariates

MAX_VALUES = 32  # of one covariate
FEW_VALUES = 12
MIN_BIN = 5  # persons
MAX_ROWS = 2000


@dataclass(frozen=True)
class Population:
    """Distinct rows of covariates, with the share of the sample that each stands for."""

    covariates: Covariates
    weights: np.ndarray  # they sum to 1

    def mean(self, name: str) -> float:
        return float(self.weights @ self.covariates.values[name])

    def sd(self, name: str) -> float:
        return float(np.sqrt(self.weights @ (self.covariates.values[name] - self.mean(name)) ** 2))

    def distinct(self, name: str) -> np.ndarray:
        return np.unique(self.covariates.values[name])

    def is_discrete(self, name: str) -> bool:
        """Whether it has levels or only two values, so that its values are groups and not points on a scale."""
        return bool(self.covariates.levels[name]) or len(self.distinct(name)) <= 2

    def where(self, keep: np.ndarray) -> "Population":
        return Population(self.covariates.take(keep), self.weights[keep] / self.weights[keep].sum())

    def setting(self, values: Mapping[str, float]) -> "Population":
        """The same rows, with some covariates at one value (a level's position) for everyone."""
        changed = {name: np.full(len(self.weights), float(value)) for name, value in values.items()}
        return Population(self.covariates.replacing(changed), self.weights)

    def spread(self, count: int) -> Covariates:
        """That many people, in the population's proportions."""
        steps = (np.arange(count) + 0.5) / count
        return self.covariates.take(np.searchsorted(np.cumsum(self.weights), steps))

    def thinned(self, most: int, along: str | None = None) -> "Population":
        """Rows at even steps through the cumulative weights. Each level keeps its exact share, however rare.

        The covariate that the steps go `along` keeps its distribution best.
        """
        if len(self.weights) <= most:
            return self
        values = self.covariates.values
        discrete = [values[name] for name in values if self.is_discrete(name)]
        order = np.lexsort([*values.values(), *discrete, *([values[along]] if along else [])])
        steps = np.searchsorted(np.cumsum(self.weights[order]), (np.arange(most) + 0.5) / most)
        weights = np.bincount(order[steps], minlength=len(order)) / most
        codes = [np.unique(column, return_inverse=True)[1] for column in discrete]
        for code in codes:
            lost = (np.bincount(code, weights) == 0)[code]
            if lost.sum() > most:  # of many levels, each keeps one row
                lost = self._one_of_each(order[lost[order]], code)
            weights[lost] = self.weights[lost]
        for code in codes * 3:
            weights *= (np.bincount(code, self.weights) / np.bincount(code, weights))[code]
        return Population(self.covariates, weights).where(weights > 0)

    def _one_of_each(self, rows: np.ndarray, code: np.ndarray) -> np.ndarray:
        """A row for each level among some ordered ones, at quantiles that together cover the whole range."""
        levels, chosen = np.unique(code[rows]), []
        for at, level in enumerate(levels):
            own = rows[code[rows] == level]
            below = np.cumsum(self.weights[own])
            chosen.append(own[np.searchsorted(below, below[-1] * (at + 0.5) / len(levels))])
        return np.array(chosen)


def describe_population(covariates: Covariates, weights: np.ndarray) -> Population:
    shares = weights / weights.sum()
    values = {
        name: column if covariates.levels[name] else coarsened(column, shares)
        for name, column in covariates.values.items()
    }
    distinct, classes = Covariates(values, covariates.levels, len(shares)).distinct()
    order = np.lexsort([np.zeros(distinct.n_rows), *distinct.values.values()])  # so that it hides the order of the rows
    return Population(distinct.take(order), np.bincount(classes, shares)[order]).thinned(MAX_ROWS)


def quantile_bins(values: np.ndarray, count: int) -> np.ndarray:
    """Each value's bin, numbered from 0. Equal values share one."""
    cuts = np.quantile(values, np.arange(1, count) / count, method="lower")
    return np.unique(np.searchsorted(np.unique(cuts), values), return_inverse=True)[1]


def coarsened(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each value gives way to its bin's mean, spread out again to keep the variance."""
    if len(np.unique(values)) <= FEW_VALUES:
        return values
    bins = quantile_bins(values, int(np.clip(len(values) // MIN_BIN, 2, MAX_VALUES)))
    mean = shares @ values
    deviations = (np.bincount(bins, shares * (values - mean)) / np.bincount(bins, shares))[bins]
    stretch = np.sqrt(shares @ (values - mean) ** 2 / max(shares @ deviations**2, 1e-300))
    return np.clip(mean + stretch * deviations, values.min(), values.max())
