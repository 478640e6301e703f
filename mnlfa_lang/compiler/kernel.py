"""Each person's log-likelihood from their slots, with its gradient (Fisher's identity) and Hessian (Louis's).

`prepare` does not depend on the number of nodes, so it is compiled once however often `finish` is.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from mnlfa_lang.compiler import gaussian
from mnlfa_lang.compiler.adaptation import Placement, place
from mnlfa_lang.compiler.arrays import (
    Array,
    flat,
    identity,
    inverse,
    joined,
    lookup,
    scatter_index,
    summed,
    take,
    times,
    transposed,
)
from mnlfa_lang.compiler.gaussian import LOG_TWO_PI, Conditioned
from mnlfa_lang.compiler.grids import Grid
from mnlfa_lang.compiler.items import Items, split_items
from mnlfa_lang.compiler.rules import Posterior, Rule, rule_for
from mnlfa_lang.compiler.structure import Quadrature, Structure

VALUE, GRADIENT, HESSIAN = 0, 1, 2
DEGENERATE_VARIANCE = 1e-9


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


def prepare(structure: Structure, slots: Array, responses: Array) -> Prepared:
    part, quadrature = structure.gaussian, structure.quadrature
    state = gaussian.condition(part, slots[: part.n_slots], responses[: len(part.observed)])
    if not quadrature:
        return Prepared(state, state.mean[:, None])

    rows = gaussian.core_rows(part).start + np.array(quadrature.factors)
    with_factors = take(state.with_core, quadrature.factors, 1)
    mean, covariance = take(state.mean, rows), take(with_factors, rows)
    precision, pivots = inverse(
        jnp.where((covariance == 0) & (identity(len(rows)) > 0), DEGENERATE_VARIANCE, covariance)
    )
    sets = _items(structure, slots, responses)
    placement = place(quadrature, sets, mean, precision)

    offsets = jnp.concatenate([(placement.centre - mean)[:, None], placement.root], axis=1)
    pulled = times(precision, offsets)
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
    exponent = -times(transposed(offsets), pulled) / 2 - first * transposed(first) * placement.peak[None, None]
    return Prepared(state, state.mean[:, None] * first + times(with_factors, pulled), placement, exponent)


def finish(
    structure: Structure,
    order: int,
    prepared: Prepared,
    slots: Array,
    responses: Array,
    grid: Grid | None,
    expected: Array,
) -> Derivatives:
    part, state, basis = structure.gaussian, prepared.state, prepared.basis
    loglik, weighted_basis, integral = state.loglik, basis, None
    if structure.quadrature and grid:
        integral = Integral(structure, prepared, slots, responses, grid)
        loglik, weighted_basis = loglik + integral.posterior.log_integral, times(basis, integral.posterior.moments)
    if order == VALUE:
        return Derivatives(loglik)
    scores = gaussian.gradient(part, state, basis, weighted_basis)
    gradient = jnp.concatenate([scores, *(integral.gradients() if integral else [])])
    if order == GRADIENT:
        return Derivatives(loglik, gradient)
    hessian = gaussian.hessian(part, state, times(basis, transposed(weighted_basis)), scores, expected)
    return Derivatives(loglik, gradient, integral.hessian(hessian, gradient) if integral else hessian)


def _items(structure: Structure, slots: Array, responses: Array) -> list[Items]:
    part, quadrature = structure.gaussian, structure.quadrature
    return split_items(quadrature, slots[part.n_slots :], responses[len(part.observed) :]) if quadrature else []


class Integral:
    """The quadrature for one block of persons."""

    def __init__(self, structure: Structure, prepared: Prepared, slots: Array, responses: Array, grid: Grid) -> None:
        assert structure.quadrature and prepared.placement
        self.structure, self.prepared = structure, prepared
        self.rule: Rule = rule_for(structure.quadrature, grid)
        self.sets = _items(structure, slots, responses)
        self.nodes = [_nodes(structure.quadrature, prepared.placement, grid, items) for items in self.sets]
        inner, outer = jnp.zeros((self.rule.n_sites, grid.inner.shape[1], slots.shape[-1])), 0.0
        for items, nodes in zip(self.sets, self.nodes):
            densities = items.at_nodes(items.inputs, nodes)
            if items.kind.sites is None:
                outer += summed(densities)
            else:
                membership = 1.0 * (np.arange(self.rule.n_sites)[:, None] == items.kind.sites)
                inner += jnp.tensordot(membership, densities, axes=1)
        first, second = self.rule.first, self.rule.second
        exponent = (
            take(flat(prepared.exponent), first * len(prepared.exponent) + second) * (1.0 + (first != second))[:, None]
        )
        self.posterior: Posterior = self.rule.integrate(exponent, inner, outer)

    def _weights(self, items: Items) -> Array:
        if items.kind.sites is None:
            return jnp.broadcast_to(self.posterior.outer[None], (items.kind.n_items, *self.posterior.outer.shape))
        return take(self.posterior.inner, items.kind.sites)

    def gradients(self) -> list[Array]:
        pairs = zip(self.sets, self.nodes)
        return [flat(items.expected_scores(items.inputs, nodes, self._weights(items))) for items, nodes in pairs]

    def hessian(self, gaussian_part: Array, gradient: Array) -> Array:
        """The expected curvature given the nodes, plus the posterior covariance of the scores."""
        n_gaussian, n_slots = len(gaussian_part), len(gradient)
        values, rows, others, start = (
            [flat(gaussian_part)],
            *map(list, np.indices((n_gaussian,) * 2).reshape(2, 1, -1)),
            n_gaussian,
        )
        for items, nodes in zip(self.sets, self.nodes):
            values.append(flat(items.expected_curvature(nodes, self._weights(items))))
            slots = start + np.arange(items.inputs[..., 0].size).reshape(items.inputs.shape[:2])
            for side, index in zip((rows, others), np.broadcast_arrays(slots[:, None], slots[None])):
                side.append(index.ravel())
            start += slots.size
        index = scatter_index((n_slots, n_slots), np.concatenate(rows), np.concatenate(others))
        return lookup(joined(values), index) + self._score_covariance(gradient[n_gaussian:])

    def _score_covariance(self, item_gradient: Array) -> Array:
        """A Gaussian slot's score is a combination of the monomials; an item's is known at the nodes."""
        rule, persons = self.rule, item_gradient.shape[-1]
        inner, sites = [jnp.zeros((0, rule.grid.inner.shape[1], persons))], [np.zeros(0, int)]
        outer, is_outer, start = [jnp.zeros((0, rule.grid.outer.shape[1], persons))], [], 0
        for items, nodes in zip(self.sets, self.nodes):
            scores = items.scores(nodes).reshape(-1, nodes.shape[1], persons)
            centred, start = scores - item_gradient[start : start + len(scores), None], start + len(scores)
            (outer if items.kind.sites is None else inner).append(centred)
            sites += [np.tile(items.kind.sites, items.kind.n_inputs)] if items.kind.sites else []
            is_outer += [items.kind.sites is None] * len(scores)
        if rule.n_sites:
            inner.append(
                jnp.broadcast_to(rule.inner_monomials()[:, :, None], (len(rule.monomial_sites), *inner[0].shape[1:]))
            )
        products = rule.second_moments(
            self.posterior,
            joined(inner),
            np.concatenate([*sites, rule.monomial_sites]),
            joined(outer),
        )

        # Where each item slot and each monomial but the constant stands in `products`.
        varying = rule.second > 0
        first, second = rule.first[varying], rule.second[varying]
        outside = np.concatenate([is_outer, np.arange(len(first)) >= len(rule.monomial_sites)])
        position = np.argsort(np.argsort(outside, kind="stable"))
        of_items, of_monomials = position[: len(is_outer)], position[len(is_outer) :]

        block = products.block
        a, b = (take(self.prepared.basis, side) for side in gaussian.statistics(self.structure.gaussian))
        mixed = take(a, first, 1) * take(b, second, 1) + take(a, second, 1) * take(b, first, 1)
        mixing = mixed * (1 - (first == second) / 2)[None, :, None] * self.prepared.state.scale[:, None]
        means = take(flat(self.posterior.moments), first * len(self.posterior.moments) + second)
        among = times(
            times(mixing, block(of_monomials, of_monomials) - means[:, None] * means[None]), transposed(mixing)
        )
        across = times(mixing, block(of_monomials, of_items))
        n_gaussian, n_slots = len(among), len(among) + len(of_items)
        with_gaussian, among_items = np.full((2, n_slots, n_slots), -1)
        with_gaussian[:n_gaussian] = np.hstack(
            [
                np.arange(among[..., 0].size).reshape(n_gaussian, -1),
                n_gaussian**2 + np.arange(across[..., 0].size).reshape(n_gaussian, -1),
            ]
        )
        among_items[n_gaussian:, n_gaussian:] = products.positions[np.ix_(of_items, of_items)]
        return lookup(joined([flat(among), flat(across)]), np.maximum(with_gaussian, with_gaussian.T)) + lookup(
            products.table, among_items
        )


def _nodes(quadrature: Quadrature, placement: Placement, grid: Grid, items: Items) -> Array:
    """[axis, node, person]"""
    z = grid.outer if items.kind.sites is None else grid.inner
    if quadrature.method == "aligned" or quadrature.n_axes == 1:
        scales = take(flat(placement.root), np.arange(len(z)) * (len(z) + 1))
        return placement.centre[:, None] + scales[:, None] * z[:, :, None]
    return placement.centre[:, None] + jnp.einsum("akp,kn->anp", placement.root, z)
