"""Categorical items on one or two factors, where many rows have the same slots.

On a grid that such rows share, each category's log-density is needed only once at each node.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mnlfa_lang.compiler.arrays import Array
from mnlfa_lang.compiler.cache import compiled
from mnlfa_lang.compiler.gaussian import LOG_TWO_PI
from mnlfa_lang.compiler.items import split_items
from mnlfa_lang.compiler.structure import Structure

NODES_AT_ONCE = 64


class Tables(NamedTuple):
    """The items' log-densities [node, item, category] with their derivatives by the inputs, and the same of the prior.

    The last category is a missing response. The prior is a sum of coefficients times 1, then z and z^2 on each axis,
    and then the product of the two axes' z.
    """

    items: list[Array]
    prior: list[Array]


def can_tabulate(structure: Structure) -> bool:
    part, quadrature = structure.gaussian, structure.quadrature
    if not quadrature or part.observed or part.slopes or structure.products:
        return False
    simple = all(each.family.categorical and each.n_loadings == 1 for each in quadrature.sets)
    return simple and part.n_core == quadrature.n_axes <= 2


@functools.lru_cache(maxsize=16)
def item_layout(structure: Structure) -> tuple[np.ndarray, np.ndarray, int]:
    """Each item's axis, the slot of each of its inputs (-1 where it has fewer), and the most categories."""
    assert structure.quadrature
    sets, start = structure.quadrature.sets, structure.gaussian.n_slots
    slots = []
    for each in sets:
        own = start + np.arange(each.n_inputs * each.n_items).reshape(each.n_inputs, -1).T
        slots.append(np.pad(own, ((0, 0), (0, max(s.n_inputs for s in sets) - each.n_inputs)), constant_values=-1))
        start += own.size
    axes = np.array([axes[0] for each in sets for axes in each.axes])
    return axes, np.vstack(slots), max(each.n_categories for each in sets)


def tabulate(structure: Structure, order: int, slots: np.ndarray, z: np.ndarray) -> Tables:
    """At `z` prior SDs from the prior mean on every axis."""

    def parts() -> Iterator[Tables]:
        for start in range(0, len(z), NODES_AT_ONCE):
            nodes = np.zeros(NODES_AT_ONCE)
            nodes[: len(z) - start] = z[start : start + NODES_AT_ONCE]
            yield compiled(_tables, (structure, order), (slots, nodes))

    found = list(parts())
    items = [
        np.concatenate(each)[: len(z)] if len(each) > 1 else np.asarray(each[0])[: len(z)]
        for each in zip(*(part.items for part in found))
    ]
    return Tables(items, [np.asarray(each) for each in found[0].prior])


def _tables(structure: Structure, order: int, slots: Array, z: Array) -> Tables:
    part, quadrature = structure.gaussian, structure.quadrature
    assert quadrature
    factors, (_, places, most) = np.array(quadrature.factors), item_layout(structure)
    own = slots[: part.n_slots]
    nodes = own[factors, None] + jnp.exp(own[part.first_variance + factors, None] / 2) * z

    def prior(moved: Array) -> Array:
        change = moved - own
        shift = change[factors] * jnp.exp(-own[part.first_variance + factors] / 2)
        scale = jnp.exp(-change[part.first_variance + factors] / 2)
        r = jnp.tanh(moved[-1]) if part.correlations else 0.0
        precision = (np.eye(len(factors)) * (1 + r) - r) / (1 - r**2) * scale * scale[:, None]
        constant = (
            jnp.log(scale).sum() - (len(factors) * LOG_TWO_PI + jnp.log1p(-(r**2)) + shift @ precision @ shift) / 2
        )
        by_axis = jnp.stack([precision @ shift, -jnp.diag(precision) / 2], axis=1).ravel()
        return jnp.concatenate([constant[None], by_axis, -precision[0, 1:]])

    # Each pair of a node and a category takes the place of a person.
    count, by_set = len(z) * most, []
    responses = jnp.broadcast_to(np.tile(np.arange(most, dtype=float), len(z)), (len(places), count))
    inputs = jnp.broadcast_to(slots[part.n_slots :, None], (quadrature.n_slots, count))
    at = jnp.repeat(nodes, most, axis=1)[:, None]
    for items in split_items(quadrature, inputs, responses):
        ones = jnp.ones((items.kind.n_items, 1, count))
        value = items.at_nodes(items.inputs, at)[:, 0]
        if items.kind.family.cumulative and items.kind.n_categories > 2:
            value = jnp.where(items.ordered(), value, jnp.nan)
        found = [value, items.expected_scores(items.inputs, at, ones)]
        found += [items.expected_curvature(at, ones)] if order > 1 else []
        by_set.append([_arranged(each, most, places.shape[1]) for each in found])
    derivatives = [prior, jax.jacfwd(prior), jax.jacfwd(jax.jacfwd(prior))][: 2 + (order > 1)]
    return Tables([jnp.concatenate(each, axis=1) for each in zip(*by_set)], [each(own) for each in derivatives])


def _arranged(table: Array, n_categories: int, n_inputs: int) -> Array:
    """[input..., item, node and category] to [node, item, category, input...], padded with zeros."""
    table = jnp.moveaxis(table.reshape(*table.shape[:-1], -1, n_categories), (-2, -3, -1), (0, 1, 2))
    return jnp.pad(table, [(0, 0), (0, 0), (0, 1), *((0, n_inputs - size) for size in table.shape[3:])])
