"""A likelihood as the sum of its levels' own, so that nothing is computed for a pair of levels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mnlfa_lang.engine.likelihood import Curvature, Evaluation, Likelihood
from mnlfa_lang.engine.quadrature.plans import with_shared_grid
from mnlfa_lang.estimation.blocks.arrow import Arrow
from mnlfa_lang.estimation.covariance import ClusterScores, ScoreSums, cluster_scores, score_covariance, with_leverage

if TYPE_CHECKING:
    from scipy.sparse import csc_array


class LevelSplit(NamedTuple):
    """Each person's level from 0, and by name that of each row of the table that bears on no other level."""

    of_persons: np.ndarray
    of_rows: Mapping[str, int]


class Part(NamedTuple):
    """One level's likelihood, whose vector has only the `entries` that bear on its `persons`."""

    likelihood: Likelihood
    entries: np.ndarray
    persons: np.ndarray


def can_split(likelihood: Likelihood, of_persons: np.ndarray) -> bool:
    """Nested data, missing covariates, priors, and strata of rows that cross the levels would all link them."""
    sample = likelihood.sample
    if type(likelihood) is not Likelihood or likelihood.coefficients.formulas or likelihood.model.has_priors:
        return False
    if sample.strata is None or sample.is_clustered:
        return True
    return np.unique([sample.strata.codes, of_persons], axis=1).shape[1] == len(np.unique(sample.strata.codes))


def split(likelihood: Likelihood, of_persons: np.ndarray, of_entries: np.ndarray) -> list[Part]:
    """An entry that bears on several levels has the level -1."""
    parts = []
    for level in range(of_persons.max() + 1):
        persons = np.flatnonzero(of_persons == level)
        own, entries = likelihood.restricted(persons, (of_entries < 0) | (of_entries == level))
        parts.append(Part(with_shared_grid(own), entries, persons))
    return parts


class Along:
    """A likelihood's derivatives along a `basis` [entry, direction]. Without `parts`, its matrices are dense.

    A direction that moves only one level's own entries is in that level's block.
    """

    def __init__(self, likelihood: Likelihood, basis: csc_array, parts: list[Part], of_entries: np.ndarray) -> None:
        self._likelihood, self._parts, self._basis = likelihood, parts, basis
        self.basis = basis if parts else basis.toarray()
        entries, directions = basis.nonzero()
        lowest, highest = np.full(basis.shape[1], len(parts)), np.full(basis.shape[1], -1)
        np.minimum.at(lowest, directions, of_entries[entries])
        np.maximum.at(highest, directions, of_entries[entries])
        levels = np.where(lowest == highest, highest, -1)
        self._border = np.flatnonzero(levels < 0)
        self._blocks = [np.flatnonzero(levels == level) for level in range(len(parts))]

    def gradient(self, vector: np.ndarray) -> Evaluation:
        """Without an information."""
        if not self._parts:
            return self._likelihood.evaluate(vector, self.basis)
        loglik, gradient = 0.0, np.zeros(len(vector))
        for part in self._parts:
            point = part.likelihood.evaluate(vector[part.entries], np.eye(len(part.entries)))
            loglik += point.loglik
            gradient[part.entries] += point.gradient
        return Evaluation(loglik, gradient @ self.basis, np.eye(0))

    def derivatives(self, vector: np.ndarray, curvature: Curvature) -> tuple[np.ndarray, Arrow]:
        """The gradient and the information."""
        if not self._parts:
            point = self._likelihood.evaluate(vector, self.basis, curvature)
            return point.gradient, Arrow(self._border, [], point.information, [])
        gradient = np.zeros(self.basis.shape[1])

        def informations() -> Iterator[np.ndarray]:
            for part, directions, basis in self._each():
                point = part.likelihood.evaluate(vector[part.entries], basis, curvature)
                gradient[directions] += point.gradient
                yield point.information

        return gradient, self._summed(informations())

    def score_covariance(self, vector: np.ndarray) -> Arrow:
        """Of a sample without clusters."""
        if not self._parts:
            return Arrow(self._border, [], score_covariance(self._likelihood, vector, self.basis), [])
        return self._summed(sums.covariance() for _, sums in self._score_sums(vector))

    def cluster_scores(self, vector: np.ndarray) -> ClusterScores:
        design = self._likelihood.persons.design
        if not self._parts:
            return cluster_scores(self._likelihood, vector, self.basis, design)
        sums = np.zeros((0, 0))
        for directions, own in self._score_sums(vector):
            found = own.parts()
            sums = sums if sums.size else np.zeros((self.basis.shape[1], len(found.leverage)))
            sums[directions] += found.sums.T
        return with_leverage(self._likelihood.sample, found._replace(sums=sums.T), design)

    @cached_property
    def _by_entry(self) -> csc_array:
        return self._basis.tocsr()

    def _each(self) -> Iterator[tuple[Part, np.ndarray, np.ndarray]]:
        """With the border's directions and then its own, and their basis for its vector."""
        for part, own in zip(self._parts, self._blocks):
            directions = np.r_[self._border, own]
            yield part, directions, self._by_entry[part.entries][:, directions].toarray()

    def _score_sums(self, vector: np.ndarray) -> Iterator[tuple[np.ndarray, ScoreSums]]:
        sample = self._likelihood.sample
        for part, directions, basis in self._each():
            sums = ScoreSums(sample, len(directions))
            for some, scores in part.likelihood.all_scores(vector[part.entries], basis):
                sums.add(part.persons[some], scores * sample.weights[part.persons[some], None])
            yield directions, sums

    def _summed(self, matrices: Iterator[np.ndarray]) -> Arrow:
        """Of each part's, in the order of `_each`."""
        size, inner = len(self._border), []
        edge, corner = np.zeros((self.basis.shape[1], size)), np.zeros((size, size))
        for own, matrix in zip(self._blocks, matrices):
            corner += matrix[:size, :size]
            edge[own] = matrix[size:, :size]
            inner.append(matrix[size:, size:].copy())
        edge[self._border] = corner
        return Arrow(self._border, self._blocks, edge, inner)
