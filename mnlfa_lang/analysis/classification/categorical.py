"""Categorical items: the score's distribution given the factors, by its characteristic function."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from mnlfa_lang.analysis.classification.composite import Cells, Composite
from mnlfa_lang.analysis.classification.lattice import SMALL, Lattice
from mnlfa_lang.analysis.classification.normal import Cut, Population, Response
from mnlfa_lang.analysis.classification.points import STEP, Grid, Points, coefficients, draws_for, points_at

DRAWS, ROUGH_DRAWS = 256, 64  # at each node, for a whole pool
PILOTS = 64  # points at which the frequencies are judged
NEGLIGIBLE = 1e-4  # a bound on what the dropped frequencies add to a probability
WORK = 4e8  # points x items x frequencies, beyond which the least important frequencies go too
LUMPY = 0.02  # a transform that stays above this has single scores with much probability, and needs more work
BLOCK = 2**14  # points x frequencies, to stay in the cache


class CategoricalScore:
    """For a score with any categorical item. `pools` are all that it will be asked about."""

    resolution = 1e-4

    def __init__(self, composite: Composite, pools: Sequence[Cells]) -> None:
        self.composite, self.grid = composite, Grid(composite, pools)
        self.lattice = Lattice(composite.scores, _span(pools) if composite.continuous else None)
        self.discrete = self.lattice.discrete
        self._use(np.arange(self.lattice.size // 2 + 1))
        if self.lattice.ordered and len(self.frequencies) > PILOTS:
            self._use(self._important(pools))

    def cut(self, population: Population, score: float | None, proportion: float | None) -> Cut:
        """Where scores are discrete, the attainable cut that is asked for or that comes nearest to the proportion."""
        transform = np.zeros(len(self.frequencies), complex)
        for share, cells in population:
            points = self.grid.points(cells, DRAWS)
            weights = share * points.spread(cells.weights[:, None] * self.grid.masses)
            for block in self._blocks(points):
                transform += weights[block] @ self._transform(points, block)
        scores, survival = self.lattice.scores, self.lattice.survival(self.frequencies, transform)
        if not self.discrete:
            falling = np.minimum.accumulate(survival)
            score = float(np.interp(-(proportion or 0.0), -falling, scores)) if score is None else score
            return Cut(
                score, float(np.interp(score, scores, survival)), score - self.lattice.step, score + self.lattice.step
            )
        at = 1 + int(np.abs(survival[1:] - proportion).argmin()) if score is None else self.lattice.index(score)
        scores, survival = np.append(scores, np.inf), np.append(survival, 0.0)
        apart = np.flatnonzero(np.abs(survival - survival[at]) > 0.05 * min(survival[at], 1 - survival[at]))
        below, above = apart[apart < at].max(initial=0), apart[apart > at].min(initial=len(scores) - 1)
        return Cut(float(scores[at]), float(survival[at]), scores[below], scores[above])

    def shares(self, cells: Cells, cuts: Sequence[float], latent_cut: float) -> np.ndarray:
        """[selected, selected and qualified][cut]"""
        points, kernel = self.grid.points(cells, DRAWS), self.lattice.kernel(self.frequencies, cuts)
        weights = points.spread(cells.weights[:, None] * self.grid.weights(cells, latent_cut))
        return weights @ np.vstack([(self._transform(points, block) @ kernel).real for block in self._blocks(points)])

    def response(self, cells: Cells, cut: float, latent_cut: float) -> Response:
        """Linear in the items' coefficients and the standardised latent cut, so that the integral is taken once."""
        points, basis = self.grid.points(cells, ROUGH_DRAWS), coefficients(self.composite, cells)[1]
        selected, by_predictor, by_extra = self._derivatives(points, cut)
        masses = cells.weights[:, None] * self.grid.weights(cells, latent_cut)
        shifted = cells.weights[:, None] * self.grid.weights(cells, latent_cut + STEP * cells.latent[1])
        count = len(cells.weights)
        weights, by_cut = (points.spread(m).reshape(2, count, 1, -1) for m in (masses, (shifted - masses) / STEP))
        axes = points.axes.reshape(count, -1, points.axes.shape[-1]).swapaxes(1, 2)
        parts = [(weights * axes, by_predictor), (weights, by_extra), (by_cut, selected[:, None])]
        sums = [left @ right.reshape(count, -1, right.shape[-1]) for left, right in parts]
        gradient = np.concatenate([each.reshape(2, count, -1) for each in sums], axis=-1)

        def features(cells: Cells, latent_cut: float) -> np.ndarray:
            standardised = (latent_cut - cells.latent[0]) / cells.latent[1]
            on_axes = coefficients(self.composite, cells, basis)[0].reshape(*cells.noise.shape, -1)
            extras = [item.extras for item in cells.graded]
            return np.concatenate([on_axes, *extras, cells.noise[..., None], standardised[..., None]], axis=-1)

        return lambda cells, latent_cut: np.einsum("scf,cpf->sp", gradient, features(cells, latent_cut))

    def moments(self, cells: Cells) -> tuple[np.ndarray, ...]:
        """Each cell's mean score, its SD, and its covariance with the latent composite."""
        points = self.grid.points(cells, ROUGH_DRAWS)
        mean, variance = (each.reshape(points.axes.shape[:-1]) for each in points.moments())
        first, second = mean.mean(axis=2), (variance + mean**2).mean(axis=2) @ self.grid.masses
        covariance = first @ (self.grid.masses * self.grid.nodes) * cells.latent[1][:, 0]
        return first @ self.grid.masses, np.sqrt(second - (first @ self.grid.masses) ** 2), covariance

    def _use(self, frequencies: np.ndarray) -> None:
        self.frequencies, self.angles = frequencies, 2 * np.pi * frequencies / self.lattice.size
        self.phases = [np.exp(1j * np.outer(positions, self.angles)) for positions in self.lattice.positions]
        self.phases[0] *= np.exp(1j * self.lattice.offset * self.angles)

    def _important(self, pools: Sequence[Cells]) -> np.ndarray:
        """With many items nearly every frequency vanishes, however finely the weights divide the score."""
        rng, bound = np.random.default_rng(0), np.zeros(len(self.frequencies))
        judged = pools[:: -(-len(pools) // 8)]
        for cells in judged:
            count, size = PILOTS // len(judged), len(cells.factor_weights)
            axes = np.column_stack([np.linspace(-2.2, 2.2, count), rng.normal(size=(count, size - 1))])
            points = points_at(self.composite, cells, rng.choice(len(cells.weights), count, p=cells.weights), axes)
            for block in self._blocks(points):
                bound += np.abs(self._transform(points, block)).sum(axis=0) / PILOTS
        work = WORK * (4 if np.median(bound) > LUMPY else 1)
        bound = np.append(np.inf, bound[1:] / (self.lattice.size * np.sin(self.angles[1:] / 2) / 2))
        order = np.argsort(bound)
        kept = order[bound[order].cumsum() > NEGLIGIBLE]
        n_points = len(self.grid.nodes) * sum(len(cells.weights) * draws_for(cells, DRAWS) for cells in pools)
        return np.sort(kept[-max(int(work / n_points / len(self.phases)), SMALL // 2 + 1) :])

    def _blocks(self, points: Points) -> list[slice]:
        size = max(BLOCK // len(self.frequencies), 8)
        return [slice(start, start + size) for start in range(0, len(points.cell), size)]

    def _transform(self, points: Points, block: slice) -> np.ndarray:
        return functools.reduce(operator.imul, self._transforms(points, block))

    def _transforms(self, points: Points, block: slice) -> Iterator[np.ndarray]:
        """Each item's characteristic function [point, frequency], and then the continuous part's."""
        for probabilities, phases in zip(points.probabilities, self.phases):
            yield (probabilities[block] @ phases.view(float)).view(complex)
        if not self.discrete:
            rates, noise = self.angles / self.lattice.step, points.cells.noise[points.cell[block]]
            yield np.exp(1j * points.predictors[block, -1:] * rates - noise * rates**2 / 2)

    def _derivatives(self, points: Points, cut: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The probability of selection at each point, and its slopes [point, ...] by the predictors and the extras."""
        kernel, rates = self.lattice.kernel(self.frequencies, [cut])[:, 0], self.angles / self.lattice.step
        probabilities = points.probabilities
        by_category, whole = [np.empty(each.shape) for each in probabilities], np.empty((len(points.cell), 3))
        for block in self._blocks(points):
            transforms = list(self._transforms(points, block))
            before = list(itertools.accumulate(transforms, np.multiply, initial=kernel))
            whole[block] = (before[-1] @ np.transpose([rates**0, 1j * rates, -(rates**2) / 2])).real
            after = np.ones_like(transforms[0]) if self.discrete else transforms[-1]
            for at in reversed(range(len(probabilities))):
                by_category[at][block] = (before[at] * after).view(float) @ self.phases[at].conj().view(float).T
                after *= transforms[at]
        slopes = [
            [
                ((points.item_probabilities(at, nudged) - probabilities[at]) * by_category[at]).sum(axis=1) / STEP
                for nudged in range(1 + item.extras.shape[-1])
            ]
            for at, item in enumerate(points.cells.graded)
        ]
        by_predictor = np.transpose([*(each[0] for each in slopes), whole[:, 1]])
        return whole[:, 0], by_predictor, np.transpose([*(one for each in slopes for one in each[1:]), whole[:, 2]])


def _span(pools: Sequence[Cells]) -> tuple[float, float]:
    mean, sd = (np.concatenate([cells.continuous[at] for cells in pools]) for at in (0, 1))
    return float((mean - 7 * sd).min()), float((mean + 7 * sd).max())
