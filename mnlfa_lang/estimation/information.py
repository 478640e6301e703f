"""From the information at the maximum to what is identified, and to its covariance matrix."""

from typing import NamedTuple

import numpy as np

from mnlfa_lang.compiler.likelihood import Evaluation, Likelihood
from mnlfa_lang.estimation.statistics import ClusterScores

# Information for each row, in the internal units. An identified direction has 1e-4 or more in ordinary models.
SUSPECT = 1e-5
NONE = 1e-9
MAX_LEVERAGE = 0.75  # a cluster that has a level to itself has 1, and no residual to scale


class Inverse(NamedTuple):
    """Both in the directions of the basis. `root` is None if the information is not positive on the rest."""

    root: np.ndarray | None
    flat: np.ndarray


def invert(
    likelihood: Likelihood, vector: np.ndarray, basis: np.ndarray, point: Evaluation, tangent: np.ndarray
) -> Inverse:
    """Rank comes from the scores: unlike the observed information, they vanish along a ridge at any point on it."""
    n_obs = max(likelihood.sample.n_obs, 100)
    observed = tangent.T @ point.information @ tangent
    values, vectors = np.linalg.eigh(observed)
    noise = 10 * np.linalg.norm(point.gradient @ tangent)
    flat = vectors[:, :0]
    if len(values) and values[0] < SUSPECT * n_obs + noise:
        exact = likelihood.evaluate(vector, basis @ tangent, likelihood.positive_curvature)
        sizes, directions = np.linalg.eigh(np.nan_to_num(exact.information))
        silent = directions[:, sizes < NONE * n_obs]
        # Scores can also vanish because few rows bear on a direction and they are fitted exactly.
        curvatures, mixing = np.linalg.eigh(silent.T @ observed @ silent)
        flat = silent @ mixing[:, (np.abs(curvatures) < 1e-5 * n_obs + noise) | likelihood.structure.closed_form]
        if flat.size:
            rest = np.linalg.svd(flat)[0][:, flat.shape[1] :]
            values, vectors = np.linalg.eigh(rest.T @ observed @ rest)
            vectors = rest @ vectors
    return Inverse(tangent @ vectors / np.sqrt(values) if (values > 0).all() else None, tangent @ flat)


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
