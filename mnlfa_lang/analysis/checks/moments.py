"""The moments that the overall test looks at, and their expected values for each person.

They are those of Cai and Monroe's C2: each category's share, and the covariances of the items' scores. An item whose
responses are numbers has its mean and its variance in place of the shares.
"""

import functools
from typing import NamedTuple

import numpy as np

from mnlfa_lang.analysis.checks.predictors import Predictors
from mnlfa_lang.analysis.measurement import ItemCurve
from mnlfa_lang.compiler.implied import SlotValues
from mnlfa_lang.ir.model import Model

LEAST_NODES, MOST_NODES = 15, 121
PROBIT_SCALING = 1.7  # of a normal curve, beside a logistic one with the same slope
NEGLIGIBLE = 1e-7  # of an item's variance


class Expected(NamedTuple):
    singles: np.ndarray  # [single, row]
    covariances: np.ndarray  # [pair, row]


class Curves(NamedTuple):
    """One item's, given its predictor."""

    singles: np.ndarray  # [single, ...]
    mean: np.ndarray  # of its score
    variance: np.ndarray


class MomentSet:
    """A vector of moments has the *singles*, each of one item, and then every pair, an item with itself included."""

    def __init__(self, model: Model, typical: Predictors) -> None:
        """`typical` has one row, which sets the scores of nominal categories and how fine the integrals are."""
        self.items, self.link = model.items, model.options.link
        self.scores = [self._category_scores(at, typical) for at in range(len(self.items))]
        self.owner = np.repeat(np.arange(len(self.items)), [len(each) for each in self.scores])
        self.scoring = (self.owner == np.arange(len(self.items))[:, None]) * np.concatenate(self.scores)
        self.first, self.second = np.triu_indices(len(self.items))
        self.n_singles, self.size = len(self.owner), len(self.owner) + len(self.first)
        self.numeric = np.array([not item.traits.categorical for item in self.items])
        self.n_nodes = max(self._nodes_needed(at, typical) for at in range(len(self.items)))

    def testable(self, together: np.ndarray) -> np.ndarray:
        """The positions of the moments that someone has. A categorical item's variance follows from its shares."""
        pairs = (together[self.first, self.second] > 0) & ((self.first != self.second) | self.numeric[self.first])
        return np.flatnonzero(np.concatenate([np.diag(together)[self.owner] > 0, pairs]))

    def curves(self, at: int, predictor: np.ndarray, extras: SlotValues) -> Curves:
        curve = ItemCurve(self.items[at], extras, self.link)
        if self.numeric[at]:
            mean, variance = np.broadcast_arrays(*curve.moments(predictor))
            return Curves(mean[None], mean, variance)
        shares, scores = curve.probabilities(predictor)[1:], self.scores[at]
        mean, square = np.tensordot([scores, scores**2], shares, 1)
        return Curves(shares, mean, square - mean**2)

    def expected(self, predictors: Predictors) -> Expected:
        """By Mehler's formula, a covariance is a power series in the correlation of the two predictors.

        Its coefficients are those of the two item curves in Hermite polynomials, so that every integral has one
        dimension however many factors there are.
        """
        nodes, weights, polynomials = hermite_rule(self.n_nodes)
        sd = np.sqrt(np.einsum("rii->ir", predictors.covariance).clip(0))
        singles, noise = [], np.empty(sd.shape)
        coefficients = np.empty((self.n_nodes - 1, *sd.shape))
        for at in range(len(self.items)):
            found = self.curves(at, predictors.mean[:, at] + nodes[:, None] * sd[at], predictors.extras)
            singles.append(weights @ found.singles)
            noise[at] = weights @ found.variance
            coefficients[:, at] = (polynomials[1:] * weights) @ found.mean
        remainders = np.cumsum(coefficients[::-1] ** 2, axis=0)[::-1]
        variances = remainders[0] + noise
        n_terms = (remainders > NEGLIGIBLE * variances).any(axis=(1, 2)).sum()

        scale = np.maximum(sd[self.first] * sd[self.second], 1e-300)
        correlations = np.clip(predictors.covariance[:, self.first, self.second].T / scale, -1, 1)
        covariances = np.zeros(correlations.shape)
        for term in coefficients[:n_terms][::-1]:
            covariances += term[self.first] * term[self.second]
            covariances *= correlations
        covariances[self.first == self.second] = variances
        return Expected(np.vstack(singles), covariances)

    def residuals(self, responses: np.ndarray, prior: Expected, posterior: Expected | None) -> np.ndarray:
        """[moment, person]. `posterior` is for those who lack a response, which counts as its expected value.

        So the residuals have mean 0 wherever responses are missing at random, and not only completely at random.
        """
        absent = np.isnan(responses)
        singles = np.vstack([
            values[None] if numeric else values == np.arange(1, 1 + len(scores))[:, None]
            for values, numeric, scores in zip(responses, self.numeric, self.scores)
        ], dtype=float)  # fmt: skip
        products = -prior.covariances
        if posterior:
            some = absent.any(axis=0)
            lacking = absent[:, some]
            singles[:, some] = np.where(lacking[self.owner], posterior.singles, singles[:, some])
            products[:, some] += lacking[self.first] * lacking[self.second] * posterior.covariances
        singles -= prior.singles
        deviations = self.scoring @ singles
        return np.vstack([singles, products + deviations[self.first] * deviations[self.second]])

    def _category_scores(self, at: int, typical: Predictors) -> np.ndarray:
        """The weights of an item's singles in its score. Categories without an order count by their fitted slopes."""
        item = self.items[at]
        if not item.traits.categorical:
            return np.ones(1)
        if item.traits.cumulative:
            return np.arange(1.0, len(item.categories))
        shares = ItemCurve(item, typical.extras, self.link).probabilities(typical.mean[0, at] + np.array([0.0, 1.0]))
        slopes = np.log(shares[:, 1] / shares[:, 0])
        return slopes[1:] - slopes[0]

    def _nodes_needed(self, at: int, typical: Predictors) -> int:
        """The error for a logistic curve of slope a falls as exp(-2 pi sqrt(nodes) / a)."""
        item, slope = self.items[at], np.sqrt(max(typical.covariance[0, at, at], 0.0))
        if item.normal:
            return 2
        if item.traits.in_response_units:
            slope /= np.sqrt(typical.extras[item.extra_slots[0]][0])
        if not (item.traits.cumulative and self.link == "logit"):
            slope *= PROBIT_SCALING
        return int(min(LEAST_NODES + 4 * slope**2, MOST_NODES))


@functools.cache
def hermite_rule(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes and weights for a standard normal variable, and the orthonormal polynomials [degree, node]."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    norms = np.sqrt(np.cumprod([1.0, *range(1, count)]))
    return nodes, weights / weights.sum(), (np.polynomial.hermite_e.hermevander(nodes, count - 1) / norms).T
