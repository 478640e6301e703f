"""What the anchor sets of one contrast say about its items' DIF."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mnlfa_lang.analysis.dif.anchoring.anchor_sets import AnchorSets, slabs_for, weigh_anchor_sets
from mnlfa_lang.analysis.dif.anchoring.wide_fit import BROAD

LEAST_PRECISION = 0.01  # of a direction about which the data say nothing, such as a shift that all items share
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
        self.cells, self.design_effects = cells, design_effects
        self.covariance = axes / sizes.clip(min=LEAST_PRECISION) @ axes.T
        self.estimates = self.covariance @ linear
        noise = np.diag((design_effects - 1) / np.diag(precision).clip(min=1 / BROAD))
        items = list(cells.items.values())
        self.sets: AnchorSets = weigh_anchor_sets(
            self.estimates, self.covariance + noise, items, cells.is_loading, most
        )
        # Other contrasts see this one through normal priors: as narrow as a spike for an anchor, and else broad.
        anchored = self.sets.weights @ (self.sets.variances == 0)
        squares = self.sets.weights @ (self.sets.means**2 + self.sets.variances)
        self.stand_in = np.clip(squares / np.maximum(anchored, 1e-12), SHARPEST, BROAD)

    def under(self, means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The true DIF's means [prior, effect] and covariances, less those under the stand-in priors."""
        means, variances = self._with_stand_in(means, variances)
        inverses, standard = self._residuals(means, variances)
        centres = means + variances * standard
        spreads = variances[:, :, None] * (np.eye(len(self.estimates)) - inverses * variances[:, None])
        return centres[1:] - centres[0], spreads[1:] - spreads[0]

    @cached_property
    def averaged(self) -> tuple[np.ndarray, np.ndarray]:
        """`under` each set, with the covariances averaged."""
        shifts, spreads = self.under(self.sets.means, self.sets.variances)
        return shifts, np.tensordot(self.sets.weights, spreads, 1)

    def each_as_anchor(self) -> tuple[np.ndarray, np.ndarray]:
        """`under` the priors in which one item is the only anchor."""
        variances = np.full((len(self.cells.items), len(self.estimates)), 1 / LEAST_PRECISION)
        for at, own in enumerate(self.cells.items.values()):
            variances[at, own] = 0.0
        return self.under(0 * variances, variances)

    def left_out(self) -> dict[str, LeftOut]:
        means, variances = self._with_stand_in(self.sets.means, self.sets.variances)
        (inverses, standard), weights, found = self._residuals(means, variances), self.sets.weights, {}
        for item, own in self.cells.items.items():
            predicted = np.linalg.inv(inverses[:, own[:, None], own])
            errors = np.einsum("sij,sj->si", predicted, standard[:, own])
            estimates, spreads = errors + means[:, own], predicted - variances[:, own, None] * np.eye(len(own))
            estimate = weights @ estimates[1:]
            spread = np.tensordot(weights, spreads[1:], 1) + np.cov(estimates[1:].T, aweights=weights, ddof=0)
            weight = 1.0
            if self.cells.is_loading[own].tolist() == [False, True]:
                weight = self._weight(estimate, spread, _log_density(errors[1:], predicted[1:]))
            found[item] = LeftOut(estimate - estimates[0], spread - spreads[0], weight)
        return found

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Of the true DIF [draw, effect]: a draw from the prior, moved by what data like these would teach."""
        steps = (np.arange(count) + 0.5) / count
        chosen = rng.permutation(np.searchsorted(np.cumsum(self.sets.weights)[:-1], steps))
        means, variances = self.sets.means[chosen], self.sets.variances[chosen]
        prior, noise = rng.normal(size=(2, *means.shape))
        prior = means + np.sqrt(variances) * prior
        noise = noise @ np.linalg.cholesky(self.covariance).T * np.sqrt(self.design_effects.mean())
        return prior + variances * self._residuals(prior + noise, variances)[1]

    def _with_stand_in(self, means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.vstack([0 * self.stand_in, means]), np.vstack([self.stand_in, variances])

    def _residuals(self, means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of the estimates' covariance under each prior, and that times their residuals."""
        inverses = np.linalg.inv(self.covariance + variances[:, :, None] * np.eye(len(self.estimates)))
        return inverses, np.einsum("sij,sj->si", inverses, self.estimates - means)

    def _weight(self, estimate: np.ndarray, spread: np.ndarray, own_evidence: np.ndarray) -> float:
        """Without DIF an estimate's direction is uniform and independent of its length, so it can weight the p-value.

        The slabs are weighed by the other items alone, by taking the item's own evidence out of each set's weight.
        """
        weights, (_, means, variances) = self.sets.weights, slabs_for(np.array([False, True]))
        others = weights * np.exp(np.minimum(weights @ own_evidence - own_evidence, MOST_LOG_RATIO))
        root, angles = np.linalg.cholesky(spread), np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
        angles += np.arctan2(*np.linalg.solve(root, estimate)[::-1])
        points = NEAR_THE_BAR * np.c_[np.cos(angles), np.sin(angles)] @ root.T
        log_density = _log_density(points[:, None] - means, spread + variances[:, :, None] * np.eye(2))
        density = np.exp(log_density - log_density.max()) @ np.bincount(self.sets.slabs, others, len(means))
        return float(LEAST_WEIGHT + (1 - LEAST_WEIGHT) * density[0] / density.mean())


def _log_density(errors: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    distances = np.einsum("...i,...ij,...j->...", errors, np.linalg.inv(covariances), errors)
    return -(np.linalg.slogdet(covariances)[1] + distances) / 2
