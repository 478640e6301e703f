"""The covariance matrix that the model implies for one person's moments."""

import itertools

import numpy as np

from mnlfa_lang.analysis.checks.moments import MomentSet, hermite_rule
from mnlfa_lang.analysis.checks.predictors import Predictors

MOST_NODES = {1: 121, 2: 41, 3: 19}  # on each axis, by the number of axes
SOBOL_POINTS = 4096
PAIRS_AT_ONCE = 256


def moment_covariance(moments: MomentSet, person: Predictors, most_axes: int) -> np.ndarray:
    """The covariance of the moments' means given the factors, plus the mean of their covariance given the factors.

    Only what items other than normal ones depend on is integrated over. It is exact but for counts and censored
    items, whose third and fourth moments are taken to be those of a normal variable.
    """
    predictors, weights, shared = _points(moments, person, most_axes)
    curves = [moments.curves(at, predictor, person.extras) for at, predictor in enumerate(predictors)]
    singles, owner = np.vstack([each.singles for each in curves]), moments.owner
    means, noise = np.array([each.mean for each in curves]), np.array([each.variance for each in curves])
    numeric = moments.numeric[owner]
    with_score = np.where(
        numeric[:, None], noise[owner], singles * (moments.scoring.sum(axis=0)[:, None] - means[owner])
    )
    means -= (means @ weights)[:, None]
    first, second, n_singles = moments.first, moments.second, moments.n_singles

    given = np.vstack([singles, means[first] * means[second] + (first == second)[:, None] * noise[first]])
    given = (given - (given @ weights)[:, None]) * np.sqrt(weights)
    covariance = given @ given.T

    categories = np.diag(singles @ weights) - (owner[:, None] == owner) * ((singles * weights) @ singles.T)
    numbers = (shared + np.diag(noise @ weights))[np.ix_(owner, owner)]
    covariance[:n_singles, :n_singles] += np.where(numeric[:, None] | numeric, numbers, categories)

    with_means = (with_score * weights) @ means.T
    crossed = (owner[:, None] == first) * with_means[:, second] + (owner[:, None] == second) * with_means[:, first]
    covariance[:n_singles, n_singles:] += crossed
    covariance[n_singles:, :n_singles] += crossed.T
    _add_pairs(covariance[n_singles:, n_singles:], moments, means, noise, shared, weights)
    return covariance


def _add_pairs(
    covariance: np.ndarray,
    moments: MomentSet,
    means: np.ndarray,
    noise: np.ndarray,
    shared: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Isserlis's theorem, for scores with these means and the covariance matrix `shared` + diag(`noise`)."""

    def products(weights: np.ndarray) -> np.ndarray:
        # The product of two covariances comes up twice among the four terms below.
        return (means * weights) @ means.T + (weights.sum() * shared + np.diag(noise @ weights)) / 2

    plain, by_noise = products(weights), np.array([products(weights * each) for each in noise])
    sides = (moments.first, moments.second), (moments.second, moments.first)
    for start in range(0, len(covariance), PAIRS_AT_ONCE):
        span = slice(start, start + PAIRS_AT_ONCE)
        for (one, partner), (other, its_partner) in itertools.product(sides, sides):
            one, partner = one[span], partner[span]
            if shared.any():
                covariance[span] += plain[one][:, other] * shared[partner][:, its_partner]
            rows, columns = np.nonzero(partner[:, None] == its_partner)
            covariance[start + rows, columns] += by_noise[partner[rows], one[rows], other[columns]]


def _points(moments: MomentSet, person: Predictors, most_axes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The predictors [item, point], the points' weights, and the covariance that the normal items' have left."""
    covariance, normal = person.covariance[0], np.array([item.normal for item in moments.items])
    sd = np.sqrt(np.diag(covariance).clip(0))
    chosen = np.flatnonzero(~normal & (sd > 0))
    sizes, axes = np.linalg.eigh(covariance[np.ix_(chosen, chosen)] / np.outer(sd[chosen], sd[chosen]))
    kept = np.flatnonzero(sizes > 1e-9)[::-1][:most_axes]
    slopes = (covariance[:, chosen] / sd[chosen]) @ axes[:, kept] / np.sqrt(sizes[kept])
    slopes *= np.where((slopes[chosen] ** 3).sum(axis=0) < 0, -1, 1)  # so that the items' order moves no point
    points, weights = _normal_rule(len(kept), moments.n_nodes)
    return (
        person.mean[0][:, None] + slopes @ points,
        weights,
        np.outer(normal, normal) * (covariance - slopes @ slopes.T),
    )


def _normal_rule(n_axes: int, n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Points [axis, point] and their weights, for independent standard normal variables."""
    if not n_axes:
        return np.zeros((0, 1)), np.ones(1)
    if n_axes not in MOST_NODES:
        from scipy.stats import qmc

        points = qmc.MultivariateNormalQMC(np.zeros(n_axes), seed=0).random(SOBOL_POINTS).T
        return points, np.full(SOBOL_POINTS, 1 / SOBOL_POINTS)
    nodes, weights, _ = hermite_rule(min(n_nodes, MOST_NODES[n_axes]))
    grid = np.indices([len(nodes)] * n_axes).reshape(n_axes, -1)
    products = weights[grid].prod(axis=0)
    kept = products > 1e-12
    return nodes[grid[:, kept]], products[kept] / products[kept].sum()
