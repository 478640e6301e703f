"""Each person's log-likelihood from their slots, with its gradient (Fisher's identity) and Hessian (Louis's).

`prepare` does not depend on the number of nodes, so it is compiled once however often `finish` is.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from mnlfa_lang.compiler.structure import Quadrature, Structure
from mnlfa_lang.engine.kernels import gaussian
from mnlfa_lang.engine.kernels.adaptation import Placement, place
from mnlfa_lang.engine.kernels.arrays import Array, identity, inverse, summed, take, times, transposed
from mnlfa_lang.engine.kernels.gaussian import LOG_TWO_PI, Conditioned
from mnlfa_lang.engine.kernels.integral import Integral
from mnlfa_lang.engine.kernels.items import Items, split_items
from mnlfa_lang.engine.kernels.sampling import Sampled
from mnlfa_lang.engine.quadrature.grids import NodeGrid

VALUE, GRADIENT, HESSIAN = 0, 1, 2


class Derivatives(NamedTuple):
    loglik: Array  # [person]; NaN where the slots describe no distribution
    gradient: Array = None  # [slot, person]
    hessian: Array = None  # [slot, slot, person]


class Prepared(NamedTuple):
    """The Gaussian part given the normal items and the node z, where w has the mean basis @ (1, z)."""

    state: Conditioned
    basis: Array  # [w, 1 + axis, person]
    placement: Placement | None = None
    exponent: Array = None  # [1 + axis, 1 + axis, person]: the log prior, less the peak, as a form in (1, z)


def prepare(structure: Structure, slots: Array, responses: Array, placement: Placement | None = None) -> Prepared:
    """A `placement` from nearby slots saves the search for each person's mode."""
    part, quadrature = structure.gaussian, structure.quadrature
    state = gaussian.condition(part, slots[: part.n_slots], responses[: len(part.observed)])
    if not quadrature:
        return Prepared(state, state.mean[:, None])

    rows = gaussian.core_rows(part).start + np.array(quadrature.factors)
    with_factors = take(state.with_core, quadrature.factors, 1)
    mean, covariance = take(state.mean, rows), take(with_factors, rows)
    precision, pivots = inverse(covariance)
    sets = item_sets(structure, slots, responses)
    placement = placement or place(quadrature, sets, mean, precision, responses[len(part.observed) :])

    offsets = jnp.concatenate([(placement.centre - mean)[:, None], placement.root], axis=1)
    weighted_offsets = times(precision, offsets)
    first = identity(offsets.shape[1])[:1]
    loglik = state.loglik + placement.peak + placement.log_volume - summed(jnp.log(pivots) + LOG_TWO_PI) / 2
    for items in sets:
        if items.kind.family.cumulative and items.kind.n_categories > 2:
            loglik = jnp.where(items.ordered(), loglik, jnp.nan)
    state = state._replace(
        loglik=loglik,
        left=jnp.concatenate([state.left, transposed(times(with_factors, precision))]),
        right=jnp.concatenate([state.right, transposed(with_factors)]),
    )
    squares = times(transposed(offsets), weighted_offsets)
    exponent = -squares / 2 - first * transposed(first) * placement.peak[None, None]
    return Prepared(state, state.mean[:, None] * first + times(with_factors, weighted_offsets), placement, exponent)


def finish(
    structure: Structure,
    order: int,
    slots: Array,
    responses: Array,
    grid: NodeGrid | None,
    expected: Array,
    prepared: Prepared,
) -> Derivatives:
    part, state, basis = structure.gaussian, prepared.state, prepared.basis
    loglik, weighted_basis, integral = state.loglik, basis, None
    if structure.quadrature and prepared.placement and grid:
        integral = integrate(structure.quadrature, grid, item_sets(structure, slots, responses), prepared)
        loglik, weighted_basis = loglik + integral.posterior.log_integral, times(basis, integral.posterior.moments)
    if order == VALUE:
        return Derivatives(loglik)
    scores = gaussian.gradient(part, state, basis, weighted_basis)
    gradient = jnp.concatenate([scores, *(integral.gradients() if integral else [])])
    if order == GRADIENT:
        return Derivatives(loglik, gradient)
    hessian = gaussian.hessian(part, state, times(basis, transposed(weighted_basis)), scores, expected)
    if integral:
        first, second = (take(basis, side) for side in gaussian.statistics(part))
        hessian = integral.hessian(hessian, first * state.scale[:, None], second, gradient[part.n_slots :])
    return Derivatives(loglik, gradient, hessian)


def integrate(quadrature: Quadrature, grid: NodeGrid, sets: list[Items], prepared: Prepared) -> Integral | Sampled:
    assert prepared.placement
    if quadrature.method == "qmc":
        return Sampled(grid, sets, prepared.placement, prepared.exponent)
    return Integral(quadrature, grid, sets, prepared.placement, prepared.exponent)


def item_sets(structure: Structure, slots: Array, responses: Array) -> list[Items]:
    part, quadrature = structure.gaussian, structure.quadrature
    return split_items(quadrature, slots[part.n_slots :], responses[len(part.observed) :]) if quadrature else []
