"""Weighs the sets of items that could be the anchors for one contrast, such as men against women.

The items' estimated effects are normal about their true DIF, up to a shift that they share and that only anchors can
tell from impact. An anchor's DIF is exactly 0, and any other item's is drawn from a normal *slab*. Each set of anchors
then has a marginal likelihood in closed form. The slab's mean and spread and the share of anchors are learned too.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mnlfa_lang.analysis.dif.anchoring.true_dif import inverted, true_dif

# Effects are in logits, or in SDs of a continuous item, for one level or for two SDs of a continuous term.
SLAB_SIZES = (0.25, 0.5, 1.0, 2.0)
# In those sizes: (prior weight, intercept's mean, its SD, loading's mean, its SD). Each mean is tried with both signs.
SLAB_SHAPES = (
    (0.2, 0.0, 1.0, 0.0, 0.2),  # uniform DIF in both directions
    (0.35, 1.0, 0.35, 0.0, 0.2),  # uniform DIF that favours one side
    (0.2, 0.0, 1.0, 0.0, 0.7),  # both kinds
    (0.15, 1.0, 0.35, 0.0, 0.7),
    (0.1, 0.0, 0.35, 0.8, 0.35),  # non-uniform DIF in one direction
)
PAST_HALF = 0.1  # the prior odds of each further item once half have DIF; nothing else tells DIF from impact
ITEMS_A_RUN, MOST_RUNS = 10, 12


class AnchorSets(NamedTuple):
    """Each row is a set with a slab, and a set can have several."""

    weights: np.ndarray  # they sum to 1
    has_dif: np.ndarray  # [set, item]
    means: np.ndarray  # [set, effect]: of the prior on the true DIF
    variances: np.ndarray
    slabs: np.ndarray


def weigh_anchor_sets(
    estimates: np.ndarray, covariance: np.ndarray, items: Sequence[np.ndarray], is_loading: np.ndarray, most: int
) -> AnchorSets:
    """`items` has each one's positions among the estimates, whose signs follow the items' loadings.

    The items are decided one at a time, by Fearnhead and Clifford's (2003) particle filter. It is exact until there are
    more than `most` sets, and needs no moves between rival sets, which a Markov chain would rarely make.
    """
    log_weights, slab_means, slab_variances = slabs_for(is_loading)
    precision = np.diag(np.linalg.inv(covariance))
    turns = np.argsort([-precision[own].sum() for own in items])  # the sharpest first, whatever the items' order
    order = np.concatenate([items[item] for item in turns])
    item_of = np.repeat(turns, [len(items[item]) for item in turns])[np.argsort(order)]
    whiten = np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(order, order)]))
    slabs = np.arange(len(log_weights))
    has_dif, done, past = np.zeros((len(slabs), len(items)), bool), 0, 0

    def so_far() -> AnchorSets:
        free = has_dif[:, item_of]
        return AnchorSets(np.exp(log_weights), has_dif, free * slab_means[slabs], free * slab_variances[slabs], slabs)

    # Only the estimates of a short run of items are updated at each step. The next run's are then predicted afresh.
    for run in np.array_split(turns, min(-(-len(items) // ITEMS_A_RUN), MOST_RUNS)):
        end, sets = past + sum(len(items[item]) for item in run), so_far()
        priors = sets.means[:, order[:past]], sets.variances[:, order[:past]]
        residuals, spreads = _predicted(estimates[order[:end]], whiten[:end, :end], *priors)
        for item in run:
            own, size = items[item], len(items[item])
            parents, is_free = np.tile(np.arange(len(slabs)), 2), np.repeat([False, True], len(slabs))
            errors = residuals[parents, :size] - is_free[:, None] * slab_means[:, own][slabs[parents]]
            added = is_free[:, None] * slab_variances[:, own][slabs[parents]]
            inverses, log_determinants = inverted(spreads[parents, :size, :size] + added[:, :, None] * np.eye(size))
            standard = np.einsum("sij,sj->si", inverses, errors)
            log_density = -(log_determinants + (standard * errors).sum(axis=1)) / 2
            log_prior = _log_priors(len(items))[done, has_dif.sum(axis=1)[parents], is_free.astype(int)]
            kept, log_weights = _thinned(log_weights[parents] + log_prior + log_density, most)

            parents, slabs = parents[kept], slabs[parents[kept]]
            has_dif, across = has_dif[parents], spreads[parents, :size, size:]
            has_dif[:, item] = is_free[kept]
            residuals = residuals[parents, size:] - np.einsum("sji,sj->si", across, standard[kept])
            spreads = spreads[parents, size:, size:]
            spreads -= across.swapaxes(1, 2) @ (inverses[kept] @ across)
            done += 1
        past = end
    return so_far()


def _predicted(
    estimates: np.ndarray, whiten: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The later estimates' residuals and covariances, given the first ones and each prior [prior, effect] on those.

    `whiten` is the inverse of the Cholesky factor of their errors' covariance.
    """
    count, past = means.shape
    root, precision = np.linalg.inv(whiten[past:, past:]), whiten[:past, :past].T @ whiten[:past, :past]
    slopes = -(root @ whiten[past:, :past]).T  # of the later errors on the first
    residuals, spreads = np.tile(estimates[past:], (count, 1)), np.tile(root @ root.T, (count, 1, 1))
    for found in true_dif(precision, precision @ estimates[:past], means, variances) if past else ():
        own = slopes[found.free]
        residuals[found.priors] -= (estimates[:past] - found.centres) @ slopes
        spreads[found.priors] += own.swapaxes(1, 2) @ (found.spreads @ own)
    return residuals, spreads


def slabs_for(is_loading: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Their log prior weights, and the effects' means and variances [slab, effect]."""
    log_weights, shapes = _slabs(not is_loading.all(), bool(is_loading.any()))
    means, sds = (np.where(is_loading, shapes[:, 2 + at, None], shapes[:, at, None]) for at in (0, 1))
    return log_weights, means, sds**2


@functools.cache
def _slabs(intercepts: bool, loadings: bool) -> tuple[np.ndarray, np.ndarray]:
    """Their log prior weights, and the four last columns of `SLAB_SHAPES` at each size and sign."""
    log_weights, shapes = [], []
    for size, (weight, *shape) in itertools.product(SLAB_SIZES, SLAB_SHAPES):
        signs = (1, -1) if (intercepts and shape[0]) or (loadings and shape[2]) else (1,)
        log_weights += [np.log(weight / len(signs))] * len(signs)
        shapes += [size * np.multiply(shape, [sign, 1, sign, 1]) for sign in signs]
    return np.array(log_weights), np.array(shapes)


@functools.lru_cache(maxsize=4)
def _log_priors(n_items: int) -> np.ndarray:
    """Of the next item's state [items done, those with DIF, state]: Polya's urn, for a uniform prior on their share.

    The odds past half are foreseen. A filter that met them only at the end could have dropped every other set by then.
    """
    n_free, ahead = np.arange(n_items), np.zeros(n_items + 1)  # the log prior weight of all ways to go on
    found = np.empty((n_items, n_items, 2))
    of_dif = np.log((1 + n_free) * np.where(2 * (n_free + 1) >= n_items, PAST_HALF, 1.0))
    for done in reversed(range(n_items)):
        both = np.c_[np.log(np.maximum(1 + done - n_free, 1)) + ahead[:-1], of_dif + ahead[1:]]
        ahead[:-1] = np.logaddexp(*both.T)
        found[done] = both - ahead[:-1, None]
    return found


def _thinned(log_weights: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """At most that many positions with normalised log weights: all the heavy ones, and an even sample of the rest."""
    weights = np.exp(log_weights - log_weights.max())
    order = np.argsort(-weights)[: np.count_nonzero(weights > 1e-12)]
    weights = weights[order] / weights[order].sum()
    if len(order) <= most:
        return order, np.log(weights)
    shares = np.cumsum(weights[::-1])[::-1][:most] / (most - np.arange(most))  # of each, if the rest were sampled
    n_heavy = int(np.argmax(weights[:most] <= shares))
    steps = (np.arange(most - n_heavy) + 0.5) * shares[n_heavy]
    sampled = n_heavy + np.searchsorted(np.cumsum(weights[n_heavy:]), steps)
    kept = np.concatenate([np.arange(n_heavy), sampled])
    return order[kept], np.log(np.maximum(weights[kept], shares[n_heavy]))
