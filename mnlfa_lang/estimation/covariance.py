"""The scores' covariance under the sampling design. Every robust error and test takes it from here."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mnlfa_lang.data.sample import Sample
from mnlfa_lang.engine.likelihood import Likelihood

REDUNDANT = 1e-12  # an eigenvalue of some estimates' correlation matrix
MAX_LEVERAGE = 0.75  # a cluster that has a level to itself has 1, and no residual to scale


class ClusterScores(NamedTuple):
    """Each cluster's or replicate's part in some estimates' errors [cluster, estimate], and its leverage."""

    sums: np.ndarray
    leverage: np.ndarray

    def along(self, directions: np.ndarray) -> "ClusterScores":
        return ClusterScores(self.sums @ directions, self.leverage)

    @property
    def covariance(self) -> np.ndarray:
        return self.sums.T @ self.sums

    @property
    def df(self) -> float:
        """Of the Wishart matrix with `covariance`'s total variance, as in the approximate Hotelling test.

        That variance comes from the clusters' fourth moments, so a site's effect counts only the clusters of that site.
        """
        whitened, sizes, _ = np.linalg.svd(self.sums / np.linalg.norm(self.sums, axis=0), full_matrices=False)
        rank = int((sizes**2 > REDUNDANT).sum())
        shares = (whitened[:, :rank] ** 2).sum(axis=1)
        count = min(rank * (rank + 2) / (shares @ shares) - 2, len(shares))
        return float(count * (1 - self.leverage @ shares / rank))


def score_covariance(likelihood: Likelihood, vector: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The covariance matrix of the weighted scores' total."""
    return summed_scores(likelihood, vector, basis).covariance()


def summed_scores(likelihood: Likelihood, vector: np.ndarray, basis: np.ndarray) -> "ScoreSums":
    sample = likelihood.sample
    accumulator = ScoreSums(sample, basis.shape[1])
    for span, scores in likelihood.all_scores(vector, basis):
        accumulator.add(span, scores * sample.weights[span, None])
    return accumulator


def _outer_products(parts: np.ndarray) -> np.ndarray:
    return parts.T @ parts


class ScoreSums:
    """Takes the rows' weighted scores, a block at a time, and gives their total's covariance under the design.

    That is the sum of the outer products of some parts: the rows, the clusters' sums, either of those about their
    stratum's mean (Binder, 1983), or how far each replicate moves the total. `square` can sum another quadratic form
    of the parts [part, score].
    """

    def __init__(self, sample: Sample, size: int, square: Callable[[np.ndarray], Any] = _outer_products) -> None:
        self._sample, self._square = sample, square
        if sample.replicates:
            count = len(sample.replicates.factors)
        elif sample.clusters is not None:
            count = int(sample.clusters.max()) + 1
        else:
            count = len(sample.strata.sizes) if sample.strata else 0
        self._sums = np.zeros((count, size))
        self._of_rows = square(self._sums[:0])  # rows are too many to keep

    def add(self, rows: slice | np.ndarray, scores: np.ndarray) -> None:
        clusters, strata, replicates = self._sample.clusters, self._sample.strata, self._sample.replicates
        if replicates:
            self._sums += (replicates.factors[:, rows] - 1) @ scores
        elif clusters is not None:
            np.add.at(self._sums, clusters[rows], scores)
        elif strata:
            np.add.at(self._sums, strata.codes[rows], scores)
            self._of_rows += self._square(scores / np.sqrt(1 - strata.leverage[strata.codes[rows], None]))
        else:
            self._of_rows += self._square(scores)

    def parts(self) -> ClusterScores:
        """Of a clustered sample. The leverages are the design's own, and leave its degrees of freedom."""
        sample = self._sample
        if sample.replicates:
            count, (_, scale, df) = len(self._sums), sample.replicates
            return ClusterScores(np.sqrt(scale) * self._sums, np.full(count, max(1 - df / count, 0.0)))
        sums, leverage = _within_strata(sample, self._sums)
        return ClusterScores(sums / np.sqrt(1 - leverage)[:, None], leverage)

    def sum_of_squares(self) -> Any:
        strata = self._sample.strata
        if self._sample.is_clustered:
            return self._square(self.parts().sums)
        if not strata:
            return self._of_rows
        return self._of_rows - self._square(self._sums * np.sqrt(strata.leverage / (1 - strata.leverage))[:, None])

    def covariance(self) -> np.ndarray:
        """Clusters alone get the usual factor G / (G - 1), with G counted by group where no cluster spans two."""
        clusters, groups = self._sample.clusters, self._sample.groups
        if clusters is None or self._sample.design_df:
            return self.sum_of_squares()
        home = np.zeros(len(self._sums), int)
        home[clusters] = groups
        counts = np.bincount(home)[home] if (home[clusters] == groups).all() else np.full(len(home), len(home))
        return (self._sums.T * (counts / np.maximum(counts - 1, 1))) @ self._sums


def _within_strata(sample: Sample, by_cluster: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values [cluster, column] less their stratum's mean, and the leverages on it. Unused clusters follow, from 0."""
    if sample.strata is None or sample.clusters is None:
        return by_cluster, np.zeros(len(by_cluster))
    home = sample.strata.of_every_unit(sample.clusters)
    values, leverage = np.pad(by_cluster, ((0, len(home) - len(by_cluster)), (0, 0))), sample.strata.leverage[home]
    totals = np.zeros((len(sample.strata.sizes), values.shape[1]))
    np.add.at(totals, home, values)
    return values - leverage[:, None] * totals[home], leverage


def sandwich(root: np.ndarray, meat: np.ndarray) -> np.ndarray:
    """The root of the robust covariance matrix, from the plain one's and the scores' covariance along its columns."""
    values, vectors = np.linalg.eigh(meat)
    return root @ vectors * np.sqrt(np.maximum(values, 0))


def cluster_scores(likelihood: Likelihood, vector: np.ndarray, basis: np.ndarray, design: np.ndarray) -> ClusterScores:
    """The weighted scores' sums, for tests of effects of the `design` [column, row]."""
    return with_leverage(likelihood.sample, summed_scores(likelihood, vector, basis).parts(), design)


def with_leverage(sample: Sample, parts: ClusterScores, design: np.ndarray) -> ClusterScores:
    """Fitting a design's effects shrinks a cluster's sum by its leverage, as it does a residual.

    Each is scaled back, as in Bell and McCaffrey's CR2. With only a constant and equal clusters, that is the usual
    G / (G - 1). Strata take out part of the effects already, and replicates do not say where their clusters are.
    """
    if sample.replicates or sample.clusters is None:
        return parts
    roots = np.sqrt(sample.weights)
    axes, sizes, _ = np.linalg.svd((design / np.maximum(np.abs(design).max(axis=1), 1e-300)[:, None] * roots).T, False)
    totals = np.array([np.bincount(sample.clusters, roots * axis) for axis in axes.T[sizes > 1e-9 * sizes[0]]])
    shares = totals.T / np.sqrt(np.maximum(np.bincount(sample.clusters, sample.weights), 1e-300))[:, None]
    leverage = np.minimum(parts.leverage + (_within_strata(sample, shares)[0] ** 2).sum(axis=1), MAX_LEVERAGE)
    return ClusterScores(parts.sums * np.sqrt((1 - parts.leverage) / (1 - leverage))[:, None], leverage)
