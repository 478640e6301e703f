"""Moves Laplace's approximation of a posterior towards its mean and covariance, by expectation propagation.

A site is a factor with all the items that depend on it alone, or one item of several factors. Each is a function of
one linear combination of the axes. It is tabulated once along that line, and the sweeps only reweight the tables.
The integral is valid around any normal distribution, so a few sweeps serve whether or not they converge.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from mnlfa_lang.engine.kernels.arrays import (
    Array,
    applied,
    cholesky,
    diagonal,
    identity,
    inverse,
    stored,
    summed,
    times,
    transposed,
)
from mnlfa_lang.engine.kernels.items import Items
from mnlfa_lang.engine.quadrature.grids import hermite
from mnlfa_lang.families.categorical import LOGIT_SCALE

N_NODES, N_SWEEPS = 9, 3
STEP = 0.05  # of the differences that give a site's slope and curvature at the mode, in SDs
DAMPING = 0.9
NO_VARIANCE = 1e-30  # of a predictor whose loadings are all 0
MOST_SKEWED = 2.0  # no log-concave density exceeds it, but a table of a very steep site can seem to


class Sites(NamedTuple):
    """Those of the factors come first. Each is in its own standard score under the approximation, directions @ z."""

    directions: Array  # [site, axis, person]
    slope: Array  # [site, person], of the normal curve that stands in for it
    precision: Array
    skewness: Array  # of the approximation with the site itself in place of that curve


def on_own_axes(sets: list[Items], nodes: Array) -> Array:
    """The log-density [axis, node, person] of the items that depend on one axis alone, at each axis's own nodes."""
    total = jnp.zeros_like(nodes)
    for items in sets:
        if items.kind.sites is not None:
            membership = 1.0 * (np.arange(len(nodes))[:, None] == items.kind.sites)
            total += jnp.tensordot(membership, items.at_nodes(items.inputs, nodes), axes=1)
    return total


def unit(directions: Array) -> tuple[Array, Array]:
    """[site, axis, person] at length 1, and their lengths."""
    lengths = jnp.sqrt(summed(transposed(directions**2)) + NO_VARIANCE)
    return directions / lengths[:, None], lengths


def propagate(sets: list[Items], mode: Array, covariance: Array, rotation: Array) -> tuple[Array, Array, Array, Sites]:
    """The approximation's mean, a root of its covariance that ends in `rotation`, its log determinant, and the sites.

    The sweeps are in coordinates in which Laplace's approximation is standard normal, and each site corrects that.
    """
    root, (nodes, log_weights) = cholesky(covariance), hermite(N_NODES)
    directions, tables = _tabulate(sets, mode, root, np.concatenate([nodes, [-STEP, STEP]]))
    middle, below, above = tables[N_NODES // 2], tables[-2], tables[-1]
    slope, bend = (above - below) / (2 * STEP), jnp.maximum((2 * middle - above - below) / STEP**2, 0.0)
    x = nodes[:, None, None]
    residuals = stored(tables[:N_NODES] - middle - slope * x + bend * x**2 / 2 + log_weights[:, None, None])

    def combined(shift: Array, precision: Array) -> tuple[Array, Array]:
        spread = inverse(identity(len(mode)) + times(transposed(directions * precision[:, None]), directions))[0]
        return applied(spread, summed(directions * shift[:, None])), spread

    def margins(mean: Array, spread: Array) -> tuple[Array, Array]:
        variances = summed(transposed(times(directions, spread) * directions))
        return applied(directions, mean), jnp.where(variances > 1e-9, variances, 1.0)

    def tilted(shift: Array, precision: Array, centres: Array, variances: Array) -> tuple[Array, Array, Array]:
        """The mean, variance and third central moment along each site, with the site in place of its stand-in."""
        density = stored(jnp.exp(residuals - (x - centres) ** 2 / (2 * variances) - shift * x + precision * x**2 / 2))
        sums = jnp.tensordot(nodes ** np.arange(4)[:, None], density, 1)
        first, second, third = sums[1:] / sums[0]
        return first, second - first**2, third - 3 * first * second + 2 * first**3

    def sweep(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        shift, precision, _third, mean, spread = state
        centres, variances = margins(mean, spread)
        first, second, third = tilted(shift, precision, centres, variances)
        # A site's whole precision stays positive, and with it the posterior's.
        raised = jnp.maximum(DAMPING * (1 / second - 1 / variances), -bend - precision)
        shift += DAMPING * (first - centres) / variances + raised * first
        return shift, precision + raised, third, *combined(shift, precision + raised)

    start = (0 * slope, 0 * slope, 0 * slope, 0 * mode, identity(len(mode)) + 0 * covariance)
    *found, spread = lax.fori_loop(0, N_SWEEPS, sweep, start)
    found.append(cholesky(spread))
    usable = jnp.isfinite(summed(summed(found[-1])) + summed(found[-2]))
    shift, precision, third, mean, spread_root = (jnp.where(usable, new, old) for new, old in zip(found, start))
    turned = times(spread_root, rotation)
    centres, (directions, sd) = applied(directions, mean), unit(times(directions, turned))
    precision += bend
    skewness = jnp.where(sd > 1e-4, jnp.clip(third / sd**3, -MOST_SKEWED, MOST_SKEWED), 0.0)
    sites = Sites(directions, (slope + shift - precision * centres) * sd, precision * sd**2, skewness)
    log_volume = summed(jnp.log(diagonal(root) * diagonal(spread_root)))
    return mode + applied(root, mean), times(root, turned), log_volume, sites


def _tabulate(sets: list[Items], mode: Array, root: Array, nodes: np.ndarray) -> tuple[Array, Array]:
    """Each site's direction [site, axis, person], and its log-density [node, site, person] along that."""
    directions, tables, x = [], [], nodes[None, :, None]
    if any(items.kind.sites is not None for items in sets):
        along, sd = unit(root)
        directions.append(along)
        tables.append(on_own_axes(sets, mode[:, None] + sd[:, None] * x))
    for items in sets:
        if items.kind.sites is None:
            slopes = items.directions(root)
            along = unit(_main_direction(items, slopes))[0]
            at_mode = items.arguments(mode[:, None])
            lines = [at + summed(transposed(each * along))[:, None] * x for at, each in zip(at_mode, slopes)]
            directions.append(along)
            tables.append(items.log_density(at_mode[0] if items.kind.only_shared else lines[0], *lines[1:]))
    return stored(jnp.concatenate(directions)), stored(transposed(jnp.concatenate(stored(tables))))


def _main_direction(items: Items, slopes: list[Array]) -> Array:
    """With a correlated residual it is the item's only direction under the probit link, and nearly so otherwise."""
    kind = items.kind
    if not kind.n_shared:
        return slopes[0]
    scale = jnp.sqrt(1 + summed(items.inputs[kind.n_loadings - kind.n_shared : kind.n_loadings] ** 2))
    to_probits = 1.0 if dict(kind.settings)["link"] == "probit" else 1 / LOGIT_SCALE
    return slopes[0] * (to_probits * scale)[:, None] + slopes[1]
