"""What the anchor sets of one contrast say about its items' DIF."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mnlfa_lang.analysis.dif.anchoring.anchor_sets import AnchorSets, slabs_for, weigh_anchor_sets
from mnlfa_lang.analysis.dif.anchoring.true_dif import inverted, true_dif
from mnlfa_lang.analysis.dif.anchoring.wide_fit import BROAD
from mnlfa_lang.ir.graph import adjacency

LEAST_PRECISION = 0.01  # of a direction about which the data say nothing, such as a shift that all items share
NEARLY_FLAT, MOST_PULL = 1.0, 3.0  # below this precision, an estimate is at most so many standard errors from 0
SHARPEST = 1e-4  # the variance of a sure anchor's stand-in prior
DIRECTIONS = 32
LEAST_WEIGHT = 0.2
NEAR_THE_BAR = 3.0  # standard errors: a weight matters only for an item whose evidence is about this strong
MOST_LOG_RATIO = 3.0


class ContrastEffects(NamedTuple):
    """Each item's effects in one contrast. `positions` are among all the coordinates."""

    column: str
    positions: np.ndarray
    items: dict[str, np.ndarray]  # among `positions`
    is_loading: np.ndarray


class LeftOut(NamedTuple):
    """An item's estimate and its variance with the others as the anchors, less those under the stand-in priors."""

    shift: np.ndarray
    spread: np.ndarray
    weight: float  # how like the other items' DIF its direction is; 1 on average where it has none


class Contrast:
    """`precision` and `linear` describe the likelihood of these effects, with priors on every other."""

    def __init__(
        self, cells: ContrastEffects, precision: np.ndarray, linear: np.ndarray, design_effects: np.ndarray, most: int
    ) -> None:
        sizes, axes = np.linalg.eigh(precision)
        sizes = sizes.clip(min=LEAST_PRECISION)
        # The ridge is curved, so other contrasts' priors seem to pull along it. Taken far, that would outweigh anchors.
        reach = np.where(sizes < NEARLY_FLAT, MOST_PULL * np.sqrt(sizes), np.inf)
        self._precision, self._linear = axes * sizes @ axes.T, axes @ (linear @ axes).clip(-reach, reach)
        self.cells, self.design_effects, self.covariance = cells, design_effects, axes / sizes @ axes.T
        self.estimates = self.covariance @ self._linear
        noise = np.diag((design_effects - 1) / np.diag(precision).clip(min=1 / BROAD))
        items = list(cells.items.values())
        self.sets: AnchorSets = weigh_anchor_sets(
            self.estimates, self.covariance + noise, items, cells.is_loading, most
        )
        # Other contrasts see this one through normal priors: as narrow as a spike for an anchor, and else broad.
        anchored = self.sets.weights @ (self.sets.variances == 0)
        squares = self.sets.weights @ (self.sets.means**2 + self.sets.variances)
        self.stand_in = np.clip(squares / np.maximum(anchored, 1e-12), SHARPEST, BROAD)

    def _under(self, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The true DIF's mean and covariance under priors about 0."""
        spread = np.linalg.inv(self._precision + np.diag(1 / variances))
        return spread @ self._linear, spread

    @cached_property
    def _under_stand_in(self) -> tuple[np.ndarray, np.ndarray]:
        return self._under(self.stand_in)

    @cached_property
    def averaged(self) -> tuple[np.ndarray, np.ndarray]:
        """The true DIF's means [set, effect] and its average covariance, less those under the stand-in priors."""
        sets, size = self.sets, len(self.estimates)
        centres, spread = np.empty_like(sets.means), np.zeros(size**2)
        for found in true_dif(self._precision, self._linear, sets.means, sets.variances):
            centres[found.priors], places = found.centres, size * found.free[:, :, None] + found.free[:, None]
            weighted = sets.weights[found.priors, None, None] * found.spreads
            spread += np.bincount(places.ravel(), weighted.ravel(), size**2)
        return centres - self._under_stand_in[0], spread.reshape(size, size) - self._under_stand_in[1]

    @cached_property
    def _without_anchors(self) -> tuple[np.ndarray, np.ndarray]:
        return self._under(np.full(len(self.estimates), 1 / LEAST_PRECISION))

    def each_as_anchor(self, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By item, were it the only anchor: the mean and variance along a direction, less those under the stand-in."""
        (centre, spread), (stand_in_centre, stand_in_spread) = self._without_anchors, self._under_stand_in
        across, count = spread @ direction, len(self.cells.items)
        means = np.full(count, (centre - stand_in_centre) @ direction)
        variances = np.full(count, (across - stand_in_spread @ direction) @ direction)
        for items, own in self._by_size:
            slopes = np.einsum("kij,kj->ki", inverted(spread[own[:, :, None], own[:, None]])[0], across[own])
            means[items] -= (slopes * centre[own]).sum(axis=1)
            variances[items] -= (slopes * across[own]).sum(axis=1)
        return means, variances

    @cached_property
    def _by_size(self) -> list[tuple[list[int], np.ndarray]]:
        """The items with one number of effects, and those effects [item, effect]."""
        effects = list(self.cells.items.values())
        alike = adjacency((len(own), at) for at, own in enumerate(effects)).values()
        return [(items, np.array([effects[at] for at in items])) for items in alike]

    def left_out(self) -> dict[str, LeftOut]:
        """The first prior is the stand-in, and the others are the sets'."""
        means, variances = (
            np.vstack([0 * self.stand_in, self.sets.means]),
            np.vstack([self.stand_in, self.sets.variances]),
        )
        names, weights, found = list(self.cells.items), self.sets.weights, {}
        standard, blocks = self._residuals(means, variances)
        for (items, own), inverses in zip(self._by_size, blocks):
            predicted, log_precisions = inverted(inverses)
            errors = np.einsum("skij,skj->ski", predicted, standard[:, own])
            evidence = (log_precisions - (errors * standard[:, own]).sum(axis=2)) / 2
            estimates, spreads = errors + means[:, own], predicted - variances[:, own, None] * np.eye(own.shape[1])
            estimate = np.tensordot(weights, estimates[1:], 1)
            apart = estimates[1:] - estimate
            spread = np.tensordot(weights, spreads[1:] + apart[..., None] * apart[:, :, None], 1)
            for at, item in enumerate(items):
                weight = 1.0
                if self.cells.is_loading[own[at]].tolist() == [False, True]:
                    weight = self._weight(estimate[at], spread[at], evidence[1:, at])
                found[names[item]] = LeftOut(estimate[at] - estimates[0, at], spread[at] - spreads[0, at], weight)
        return found

    def _residuals(self, means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """The estimates' precision under each prior times their residuals, and its blocks [prior, item, ...]."""
        precision, standard = self._precision, np.empty_like(means)
        blocks = [np.tile(precision[own[:, :, None], own[:, None]], (len(means), 1, 1, 1)) for _, own in self._by_size]
        for found in true_dif(precision, self._linear, means, variances):
            standard[found.priors] = self._linear - found.centres @ precision
            rows = precision[found.free]
            weighed = found.spreads @ rows
            for (_, own), block in zip(self._by_size, blocks):
                left, right = (each.swapaxes(1, 2)[:, own] for each in (rows, weighed))
                block[found.priors] -= left @ right.swapaxes(2, 3)
        return standard, blocks

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Of the true DIF [draw, effect]: a draw from the prior, moved by what data like these would teach."""
        steps = (np.arange(count) + 0.5) / count
        chosen = rng.permutation(np.searchsorted(np.cumsum(self.sets.weights)[:-1], steps))
        means, variances = self.sets.means[chosen], self.sets.variances[chosen]
        prior, noise = rng.normal(size=(2, *means.shape))
        prior = means + np.sqrt(variances) * prior
        noise = noise @ np.linalg.cholesky(self.covariance).T * np.sqrt(self.design_effects.mean())
        values = np.empty_like(prior)
        for found in true_dif(self._precision, self._linear - noise @ self._precision, prior, variances):
            values[found.priors] = found.centres
        return values

    def _weight(self, estimate: np.ndarray, spread: np.ndarray, own_evidence: np.ndarray) -> float:
        """Without DIF an estimate's direction is uniform and independent of its length, so it can weight the p-value.

        The slabs are weighed by the other items alone, by taking the item's own evidence out of each set's weight.
        """
        weights, (_, means, variances) = self.sets.weights, slabs_for(np.array([False, True]))
        others = weights * np.exp(np.minimum(weights @ own_evidence - own_evidence, MOST_LOG_RATIO))
        root, angles = np.linalg.cholesky(spread), np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
        angles += np.arctan2(*np.linalg.solve(root, estimate)[::-1])
        points = NEAR_THE_BAR * np.c_[np.cos(angles), np.sin(angles)] @ root.T
        inverses, log_determinants = inverted(spread + variances[:, :, None] * np.eye(2))
        errors = points - means[:, None]
        log_density = -(log_determinants + (errors @ inverses * errors).sum(axis=2).T) / 2
        density = np.exp(log_density - log_density.max()) @ np.bincount(self.sets.slabs, others, len(means))
        return float(LEAST_WEIGHT + (1 - LEAST_WEIGHT) * density[0] / density.mean())
