"""The two ways to combine densities at nodes into a posterior.

A function of the nodes is inner if it depends on one site (and, in a rotated grid, the shared axes); else it is outer.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mnlfa_lang.compiler.structure import Quadrature
from mnlfa_lang.engine.kernels.arrays import (
    Array,
    beside,
    flat,
    joined,
    lookup,
    scatter_index,
    stored,
    summed,
    symmetric_index,
    take,
    times,
    transposed,
)
from mnlfa_lang.engine.quadrature.grids import NodeGrid, monomials

TINY = 1e-50


class Posterior(NamedTuple):
    log_integral: Array
    outer: Array  # [point, person]
    inner: Array  # [site, inner point, person]
    moments: Array  # [1 + axis, 1 + axis, person], of (1, z)
    given_node: Array = None  # aligned only: the sites' integrands [site, inner node], and their sums [site, node]


class Packed(NamedTuple):
    """A symmetric matrix for each person, whose entry [i, j] is table[positions[i, j]]."""

    table: Array
    positions: np.ndarray

    def block(self, rows: np.ndarray, others: np.ndarray) -> Array:
        return take(self.table, self.positions[np.ix_(rows, others)])


class Rule:
    def __init__(self, quadrature: Quadrature, grid: NodeGrid) -> None:
        self.grid, self.n_axes, self.n_sites = grid, quadrature.n_axes, quadrature.n_sites
        self.count = len(grid.inner_weights)
        self.first, self.second, sites = np.array(monomials(quadrature.method, self.n_axes, self.n_sites)).T
        self.monomial_sites = sites[sites >= 0]
        self.moment_index = symmetric_index(self.n_axes + 1, self.first, self.second)

    def integrate(self, exponent: Array, inner: Array, outer: Array) -> Posterior:
        """The log-integrand is the monomials times `exponent`, plus `inner` for each site, plus `outer`."""
        raise NotImplementedError

    def second_moments(self, posterior: Posterior, inner: Array, sites: np.ndarray, outer: Array) -> Packed:
        """The expected products of the inner functions, the outer ones and the outer monomials, in that order."""
        raise NotImplementedError

    def inner_monomials(self) -> Array:
        """[monomial, inner point]"""
        return self.grid.inner_table.sum(axis=0).T

    def _with_prior(self, inner: Array, exponent: Array) -> Array:
        return inner + self.grid.inner_table @ exponent[: len(self.monomial_sites)]


class Aligned(Rule):
    """Every axis is a site. Only the prior's correlations, and items with several loadings, span the full grid.

    The correlations' factor is smooth, so a grid with an `interpolation` gives it few nodes. The items, which can be
    steep, are then integrated against the interpolating polynomials on finer nodes, one axis at a time.
    """

    def integrate(self, exponent: Array, inner: Array, outer: Array) -> Posterior:
        grid, n_inner, size = self.grid, len(self.monomial_sites), self.n_axes
        by_site = self._with_prior(inner, exponent) + grid.inner_weights[None, :, None]
        if grid.interpolation is None:
            split, given_node = size * self.count, None
            density = _exp(grid.outer_table @ jnp.concatenate([flat(by_site), exponent[n_inner:]]) + outer)
        else:
            split, middle = size * len(grid.interpolation), lax.stop_gradient(by_site[:, self.count // 2])
            fine = jnp.exp(by_site - middle[:, None])
            coarse = _each_site(grid.interpolation, fine)
            given_node = fine, coarse = fine, stored(jnp.where(jnp.abs(coarse) < TINY, TINY, coarse))
            product = stored(functools.reduce(lambda whole, site: flat(whole[:, None] * site[None]), coarse[:-1]))
            coupling = grid.outer_table[:, split:] @ exponent[n_inner:].at[0].add(summed(middle))
            coupling = coupling.reshape(len(product), -1, coupling.shape[-1])
            density = flat(jnp.exp(coupling) * product[:, None] * coarse[-1][None])
        sums = grid.outer_table.T @ density
        total = sums[split]  # the first outer monomial is the constant
        sums = sums / total[None]
        weights = sums[:split].reshape(size, -1, len(total))
        weights = fine * _each_site(grid.interpolation.T, weights / coarse) if given_node else weights
        means = jnp.concatenate([flat(grid.inner_table).T @ flat(weights), sums[split:]])
        return Posterior(jnp.log(total), density / total[None], weights, take(means, self.moment_index), given_node)

    def second_moments(self, posterior: Posterior, inner: Array, sites: np.ndarray, outer: Array) -> Packed:
        size, persons = self.n_axes, inner.shape[-1]
        count = self.count if self.grid.interpolation is None else len(self.grid.interpolation)
        full = posterior.outer.reshape(*[count] * size, persons)
        margins = {tuple(range(size)): full}

        def margin(axes: tuple[int, ...]) -> Array:
            if axes not in margins:
                dropped = min(set(range(size)) - set(axes))
                wider = tuple(sorted((*axes, dropped)))
                margins[axes] = stored(summed(margin(wider), wider.index(dropped)))
            return margins[axes]

        split, table = size * count, self.grid.outer_table
        monomial_values = _for_all(table[:, split + 1 :], persons)
        weighted = joined([transposed(outer), monomial_values], axis=1) * posterior.outer[:, None]
        sums = (table.T @ weighted.reshape(len(table), -1)).reshape(table.shape[1], -1, persons)

        members = [np.flatnonzero(sites == site) for site in range(size)]
        at_nodes = inner
        if posterior.given_node:
            fine, coarse = posterior.given_node
            at_nodes = _each_site(self.grid.interpolation, inner * take(fine, sites)) / take(coarse, sites)
        functions = [take(at_nodes, rows) for rows in members]
        blocks, positions = [], []
        for site, own in enumerate(functions):
            within = take(inner, members[site])
            blocks.append(flat(times(within * posterior.inner[site][None], transposed(within))))
            # Every later function, summed with the weights into this site's nodes.
            spread = [times(functions[other], transposed(margin((site, other)))) for other in range(site + 1, size)]
            spread.append(transposed(sums[site * count : (site + 1) * count]))
            blocks.append(flat(times(joined(spread), transposed(own))))
            later = np.concatenate([*members[site:], len(inner) + np.arange(sums.shape[1])])
            positions.append(np.meshgrid(later, members[site], indexing="ij"))
        blocks.append(flat(jnp.concatenate([times(outer, weighted), sums[split + 1 :]])))
        positions.append(np.meshgrid(*[len(inner) + np.arange(sums.shape[1])] * 2, indexing="ij"))
        rows, others = np.hstack([np.reshape(each, (2, -1)) for each in positions])
        return Packed(joined(blocks), symmetric_index(len(inner) + sums.shape[1], rows, others))


class Rotated(Rule):
    """Points on the shared axes, and at each of them a separate integral over every site."""

    def integrate(self, exponent: Array, inner: Array, outer: Array) -> Posterior:
        grid, persons = self.grid, exponent.shape[-1]
        log_density = grid.outer_table @ exponent[len(self.monomial_sites) :] + grid.outer_weights[:, None] + outer
        if self.n_sites:
            by_site = self._with_prior(inner, exponent).reshape(self.n_sites, -1, self.count, persons)
            by_site += grid.inner_weights[None, None, :, None]
            site_totals = jax.nn.logsumexp(by_site, axis=2)
            log_density += site_totals.sum(axis=0)
        density = _exp(log_density)
        total = summed(density)
        weights = density / total[None]
        if not self.n_sites:
            return Posterior(jnp.log(total), weights, inner, take(grid.outer_table.T @ weights, self.moment_index))

        given = jnp.exp(by_site - site_totals[:, :, None])
        nodes = grid.inner[-1, : self.count][None, None, :, None]
        means, squares = (given * nodes).sum(axis=2), (given * nodes**2).sum(axis=2)
        shared = jnp.concatenate([jnp.ones((1, len(weights))), grid.outer[: -self.n_sites]])
        z = jnp.concatenate([_for_all(shared, persons), means])
        on_sites = np.arange(len(shared), self.n_axes + 1)
        variances = ((squares - means**2) * weights[None]).sum(axis=1)
        within = lookup(variances, scatter_index((len(z),) * 2, on_sites, on_sites))
        joint = (given * weights[None, :, None]).reshape(self.n_sites, -1, persons)
        return Posterior(jnp.log(total), weights, joint, times(z * weights[None], transposed(z)) + within)

    def second_moments(self, posterior: Posterior, inner: Array, sites: np.ndarray, outer: Array) -> Packed:
        weights, table = posterior.outer, self.grid.outer_table
        values = joined([outer, _for_all(table.T[1:], weights.shape[-1])])
        if not self.n_sites:
            return _packed(times(values * weights[None], transposed(values)))

        joint = take(posterior.inner, sites)
        totals = (inner * joint).reshape(len(inner), len(weights), self.count, -1).sum(axis=2)
        means = totals / jnp.maximum(weights, 1e-290)[None]
        values = joined([means, values])
        deviations = inner - jnp.repeat(means, self.count, axis=1)
        members = [np.flatnonzero(sites == site) for site in range(self.n_sites)]
        by_site = [take(deviations, rows) for rows in members]
        within = [flat(times(own * posterior.inner[site][None], transposed(own))) for site, own in enumerate(by_site)]
        rows, others = np.hstack([np.reshape(np.meshgrid(own, own), (2, -1)) for own in members])
        index = scatter_index((len(values),) * 2, rows, others)
        return _packed(times(values * weights[None], transposed(values)) + lookup(joined(within), index))


def _for_all(matrix: Array, persons: int) -> Array:
    return jnp.broadcast_to(matrix[:, :, None], (*matrix.shape, persons))


def _exp(logarithms: Array) -> Array:
    return beside(jnp.exp(logarithms), logarithms)


def _each_site(matrix: Array, values: Array) -> Array:
    """[i, k] by [site, k, person]"""
    return jnp.matmul(jnp.broadcast_to(matrix, (len(values), *matrix.shape)), values)


def _packed(matrix: Array) -> Packed:
    return Packed(stored(flat(matrix)), np.arange(len(matrix) ** 2).reshape(len(matrix), -1))


def rule_for(quadrature: Quadrature, grid: NodeGrid) -> Rule:
    return (Aligned if quadrature.method == "aligned" else Rotated)(quadrature, grid)
