"""The two ways to combine densities at nodes into a posterior.

A function of the nodes is inner if it depends on one site (and, in a rotated grid, the shared axes); else it is outer.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mnlfa_lang.compiler.arrays import Array, flat, lookup, scatter_index, take, times, transposed
from mnlfa_lang.compiler.grids import Grid, monomials
from mnlfa_lang.compiler.structure import Quadrature


class Posterior(NamedTuple):
    log_integral: Array
    outer: Array  # [point, person]
    inner: Array  # [site, inner point, person]
    moments: Array  # [1 + axis, 1 + axis, person], of (1, z)


class Rule:
    def __init__(self, quadrature: Quadrature, grid: Grid) -> None:
        self.grid, self.n_axes, self.n_sites = grid, quadrature.n_axes, quadrature.n_sites
        self.count = len(grid.inner_weights)
        self.first, self.second, sites = np.array(monomials(quadrature.method, self.n_axes, self.n_sites)).T
        self.monomial_sites = sites[sites >= 0]

    def integrate(self, exponent: Array, inner: Array, outer: Array) -> Posterior:
        """The log-integrand is the monomials times `exponent`, plus `inner` for each site, plus `outer`."""
        raise NotImplementedError

    def second_moments(self, posterior: Posterior, inner: Array, sites: np.ndarray, outer: Array) -> Array:
        """The expected products of the inner functions, the outer ones and the outer monomials, in that order."""
        raise NotImplementedError

    def inner_monomials(self) -> Array:
        """[monomial, inner point]"""
        return self.grid.inner_table.sum(axis=0).T

    def _with_prior(self, inner: Array, exponent: Array) -> Array:
        return inner + self.grid.inner_table @ exponent[: len(self.monomial_sites)]


class Aligned(Rule):
    """Every axis is a site. Only the cheap prior, and items with several loadings, are spread over the full grid."""

    def integrate(self, exponent: Array, inner: Array, outer: Array) -> Posterior:
        grid, n_inner = self.grid, len(self.monomial_sites)
        by_site = self._with_prior(inner, exponent) + grid.inner_weights[None, :, None]
        density = jnp.exp(grid.outer_table @ jnp.concatenate([flat(by_site), exponent[n_inner:]]) + outer)
        sums = grid.outer_table.T @ density
        split = self.n_axes * self.count
        total = sums[split]  # the first outer monomial is the constant
        sums = sums / total[None]
        means = jnp.concatenate([flat(grid.inner_table).T @ sums[:split], sums[split:]])
        index = scatter_index((self.n_axes + 1,) * 2, self.first, self.second)
        moments = take(means, np.maximum(index, index.T))
        return Posterior(jnp.log(total), density / total[None], sums[:split].reshape(by_site.shape), moments)

    def second_moments(self, posterior: Posterior, inner: Array, sites: np.ndarray, outer: Array) -> Array:
        size, count, persons = self.n_axes, self.count, inner.shape[-1]
        full = posterior.outer.reshape(*[count] * size, persons)
        pairs = {
            pair: full.sum(axis=[axis for axis in range(size) if axis not in pair])
            for pair in itertools.combinations(range(size), 2)
        }
        # [function, site, node]: each inner function, summed with the weights into each site's nodes
        spread = []
        for site in range(size):
            others = jnp.stack([
                jnp.zeros_like(pairs[0, 1]) if other == site else pairs[other, site] if other < site else transposed(pairs[site, other])
                for other in range(size)
            ])  # fmt: skip
            across = (inner[:, :, None] * take(others, sites)).sum(axis=1)
            spread.append(jnp.where((sites == site)[:, None, None], inner * posterior.inner[site][None], across))

        split, table = size * count, self.grid.outer_table
        monomial_values = jnp.broadcast_to(
            table[:, split + 1 :, None], (len(table), table.shape[1] - split - 1, persons)
        )
        weighted = jnp.concatenate([transposed(outer), monomial_values], axis=1) * posterior.outer[:, None]
        sums = (table.T @ weighted.reshape(len(table), -1)).reshape(table.shape[1], -1, persons)
        by_site = transposed(sums[:split]).reshape(-1, size, count, persons)
        with_inner = (take(jnp.concatenate([jnp.stack(spread, axis=1), by_site]), sites, 1) * inner[None]).sum(axis=2)
        among_outer = jnp.concatenate([times(outer, weighted), sums[split + 1 :]])
        beside = jnp.concatenate([transposed(with_inner[len(inner) :]), among_outer])
        return jnp.concatenate([with_inner, beside], axis=1)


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
        density = jnp.exp(log_density)
        total = density.sum(axis=0)
        weights = density / total[None]
        if not self.n_sites:
            index = scatter_index((self.n_axes + 1,) * 2, self.first, self.second)
            return Posterior(
                jnp.log(total), weights, inner, take(grid.outer_table.T @ weights, np.maximum(index, index.T))
            )

        given = jnp.exp(by_site - site_totals[:, :, None])
        nodes = grid.inner[-1, : self.count][None, None, :, None]
        means, squares = (given * nodes).sum(axis=2), (given * nodes**2).sum(axis=2)
        shared = jnp.concatenate([jnp.ones((1, len(weights))), grid.outer[: -self.n_sites]])
        z = jnp.concatenate([jnp.broadcast_to(shared[:, :, None], (*shared.shape, persons)), means])
        on_sites = np.arange(len(shared), self.n_axes + 1)
        within = lookup(
            ((squares - means**2) * weights[None]).sum(axis=1), scatter_index((len(z),) * 2, on_sites, on_sites)
        )
        joint = (given * weights[None, :, None]).reshape(self.n_sites, -1, persons)
        return Posterior(jnp.log(total), weights, joint, times(z * weights[None], transposed(z)) + within)

    def second_moments(self, posterior: Posterior, inner: Array, sites: np.ndarray, outer: Array) -> Array:
        weights, table = posterior.outer, self.grid.outer_table
        monomial_values = jnp.broadcast_to(table.T[1:, :, None], (table.shape[1] - 1, *weights.shape))
        values = jnp.concatenate([outer, monomial_values])
        if not self.n_sites:
            return times(values * weights[None], transposed(values))

        joint = take(posterior.inner, sites)
        totals = (inner * joint).reshape(len(inner), len(weights), self.count, -1).sum(axis=2)
        means = totals / jnp.maximum(weights, 1e-290)[None]
        values = jnp.concatenate([means, values])
        deviations = inner - jnp.repeat(means, self.count, axis=1)
        members = [np.flatnonzero(sites == site) for site in range(self.n_sites)]
        within = [
            flat(times(take(deviations, rows) * posterior.inner[site][None], transposed(take(deviations, rows))))
            for site, rows in enumerate(members)
        ]
        rows, others = (
            np.concatenate(side) for side in zip(*(np.reshape(np.meshgrid(m, m), (2, -1)) for m in members))
        )
        index = scatter_index((len(values),) * 2, rows, others)
        return times(values * weights[None], transposed(values)) + lookup(jnp.concatenate(within), index)


def rule_for(quadrature: Quadrature, grid: Grid) -> Rule:
    return (Aligned if quadrature.method == "aligned" else Rotated)(quadrature, grid)
