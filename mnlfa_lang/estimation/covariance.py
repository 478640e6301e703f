"""The scores' covariance under the sampling design. Every robust error and test takes it from here."""

from typing import NamedTuple

import numpy as np

from mnlfa_lang.engine.likelihood import Likelihood

REDUNDANT = 1e-12  # an eigenvalue of some estimates' correlation matrix
MAX_LEVERAGE = 0.75  # a cluster that has a level to itself has 1, and no residual to scale


class ClusterScores(NamedTuple):
    """Each cluster's part in some estimates' errors [cluster, estimate], and its leverage."""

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
    """The sum of the weighted scores' outer products, by person or by cluster."""
    return _summed_scores(likelihood, vector, basis).covariance(likelihood.sample.groups)


def _summed_scores(likelihood: Likelihood, vector: np.ndarray, basis: np.ndarray) -> "ScoreSums":
    sample = likelihood.sample
    accumulator = ScoreSums(sample.clusters, basis.shape[1])
    for span, scores in likelihood.all_scores(vector, basis):
        accumulator.add(span, scores * sample.weights[span, None])
    return accumulator


class ScoreSums:
    """Clusters get the usual factor G / (G - 1), with G counted by group where no cluster spans two."""

    def __init__(self, clusters: np.ndarray | None, size: int) -> None:
        self.clusters = clusters
        self.sums = np.zeros((size if clusters is None else clusters.max() + 1, size))

    def add(self, rows: slice | np.ndarray, scores: np.ndarray) -> None:
        if self.clusters is None:
            self.sums += scores.T @ scores
        else:
            np.add.at(self.sums, self.clusters[rows], scores)

    def covariance(self, groups: np.ndarray) -> np.ndarray:
        if self.clusters is None:
            return self.sums
        home = np.zeros(len(self.sums), int)
        home[self.clusters] = groups
        counts = np.bincount(home)[home] if (home[self.clusters] == groups).all() else np.full(len(home), len(home))
        return (self.sums.T * (counts / np.maximum(counts - 1, 1))) @ self.sums


def sandwich(root: np.ndarray, meat: np.ndarray) -> np.ndarray:
    """The root of the robust covariance matrix, from the plain one's and the scores' covariance along its columns."""
    values, vectors = np.linalg.eigh(meat)
    return root @ vectors * np.sqrt(np.maximum(values, 0))


def cluster_scores(likelihood: Likelihood, vector: np.ndarray, basis: np.ndarray, design: np.ndarray) -> ClusterScores:
    """The weighted scores' sums, for tests of effects of the `design` [column, row].

    Fitting those effects shrinks a cluster's sum by its leverage, as it does a residual. Each is scaled back, as in
    Bell and McCaffrey's CR2. With only a constant and equal clusters, that is the usual G / (G - 1).
    """
    sample = likelihood.sample
    assert sample.clusters is not None
    sums, roots = _summed_scores(likelihood, vector, basis).sums, np.sqrt(sample.weights)
    axes, sizes, _ = np.linalg.svd((design / np.maximum(np.abs(design).max(axis=1), 1e-300)[:, None] * roots).T, False)
    totals = np.array([np.bincount(sample.clusters, roots * axis) for axis in axes.T[sizes > 1e-9 * sizes[0]]])
    leverage = (totals**2).sum(axis=0) / np.maximum(np.bincount(sample.clusters, sample.weights), 1e-300)
    leverage = np.minimum(leverage, MAX_LEVERAGE)
    return ClusterScores(sums / np.sqrt(1 - leverage)[:, None], leverage)
