"""The complete-data log-density on a grid that rows share, with its derivatives: the JAX half of the shared grid.

Both parts are the engine's own. The items' come from `items.py`, with each pair of a node and a category in the place
of a person. The prior's come from the closed-form kernel, with the factors taken as observed.
"""

import functools

import jax.numpy as jnp
import numpy as np
from msgspec.structs import replace

from mnlfa_lang.compiler.structure import Gaussian, Structure
from mnlfa_lang.engine.kernels.arrays import Array, summed
from mnlfa_lang.engine.kernels.items import Items, split_items
from mnlfa_lang.engine.kernels.kernel import HESSIAN
from mnlfa_lang.engine.runtime.cache import compiled
from mnlfa_lang.engine.runtime.runner import Grids, derivatives, padded

NODES_AT_ONCE, CLASSES_AT_ONCE = 64, 8  # blocks of one size, so that other grids and data compile nothing
# By the number of axes, values of z [axis, point] that determine a quadratic.
PROBES = {1: np.array([[0.0, 1, -1]]), 2: np.array([[0.0, 1, -1, 0, 0, 1], [0, 0, 0, 1, -1, 1]])}


def can_tabulate(structure: Structure) -> bool:
    """Categorical items, each on one of one or two factors, and nothing else."""
    part, quadrature = structure.gaussian, structure.quadrature
    if not quadrature or part.observed or part.slopes or structure.products:
        return False
    simple = all(each.family.categorical and each.n_loadings == 1 for each in quadrature.sets)
    return simple and part.n_core == quadrature.n_axes <= 2


def prior_tables(structure: Structure, slots: np.ndarray) -> list[np.ndarray]:
    """The log prior of the standardised factors z, its gradient and its Hessian, each [monomial, slot..., class].

    All three are quadratic in z. The monomials are 1, then z and z^2 on each axis, then the product of the two z.
    """
    assert structure.quadrature
    static, own = (structure.gaussian, structure.quadrature.factors), slots[: structure.gaussian.n_slots]
    found = [compiled(_prior_tables, static, (block,)) for block in _blocks(own, CLASSES_AT_ONCE)]
    return [np.concatenate(each, axis=-1) for each in zip(*found)]


def _prior_tables(part: Gaussian, factors: tuple[int, ...], slots: Array) -> list[Array]:
    z, rows = PROBES[len(factors)], np.array(factors)
    log_sd = slots[part.first_variance + rows] / 2
    values = slots[rows, None] + jnp.exp(log_sd)[:, None] * z[:, :, None]
    observed, repeated = Structure(replace(part, observed=factors), None), jnp.tile(slots, z.shape[1])
    found = derivatives(observed, HESSIAN, repeated, values.reshape(len(z), -1), Grids(None, None), False)
    monomials = np.array([z[0] ** 0, *(axis**power for axis in z for power in (1, 2)), *(z[:1] * z[1:])])
    by_probe = [each.reshape(*each.shape[:-1], z.shape[1], -1) for each in found]
    by_probe[0] += summed(log_sd)
    return [jnp.tensordot(np.linalg.inv(monomials), each, (0, -2)) for each in by_probe]


def item_tables(structure: Structure, slots: np.ndarray, z: np.ndarray) -> list[np.ndarray]:
    """The log-densities at `z` and their scores, each [item, category, input..., node].

    The last category is a missing response.
    """
    found = [compiled(_item_tables, (structure,), (slots, block)) for block in _blocks(z, NODES_AT_ONCE)]
    return [np.concatenate(each, axis=-1)[..., : len(z)] for each in zip(*found)]


def item_curvatures(structure: Structure, slots: np.ndarray, z: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The log-densities' second derivatives, summed with counts [item, category, node]."""
    counts = np.pad(counts, ((0, 0), (0, 0), (0, -len(z) % NODES_AT_ONCE)))
    blocks = zip(_blocks(z, NODES_AT_ONCE), _blocks(counts, NODES_AT_ONCE))
    return np.sum([compiled(_item_curvatures, (structure,), (slots, *block)) for block in blocks], axis=0)


def _as_persons(structure: Structure, slots: Array, z: Array) -> tuple[list[Items], Array, int]:
    """The items and the factors [axis, 1, person] for each pair of a category and a node, and the most categories."""
    part, quadrature = structure.gaussian, structure.quadrature
    assert quadrature
    factors, most = np.array(quadrature.factors), max(each.n_categories for each in quadrature.sets)
    nodes = slots[factors, None] + jnp.exp(slots[part.first_variance + factors, None] / 2) * z
    categories = np.repeat(np.arange(most, dtype=float), len(z))
    responses = jnp.broadcast_to(categories, (sum(each.n_items for each in quadrature.sets), len(categories)))
    inputs = jnp.broadcast_to(slots[part.n_slots :, None], (quadrature.n_slots, len(categories)))
    return split_items(quadrature, inputs, responses), jnp.tile(nodes, most)[:, None], most


def _item_tables(structure: Structure, slots: Array, z: Array) -> list[Array]:
    sets, at, most = _as_persons(structure, slots, z)
    arranged, by_set = functools.partial(_arranged, most, max(each.kind.n_inputs for each in sets)), []
    for items in sets:
        value = items.at_nodes(items.inputs, at)[:, 0]
        if items.kind.family.cumulative and items.kind.n_categories > 2:
            value = jnp.where(items.ordered(), value, jnp.nan)
        by_set.append(
            [arranged(value), arranged(items.expected_scores(items.inputs, at, jnp.ones_like(value)[:, None]))]
        )
    return [jnp.concatenate(each) for each in zip(*by_set)]


def _item_curvatures(structure: Structure, slots: Array, z: Array, counts: Array) -> Array:
    sets, at, most = _as_persons(structure, slots, z)
    by_set = jnp.split(counts[:, :most].reshape(len(counts), 1, -1), np.cumsum([each.kind.n_items for each in sets]))
    return jnp.concatenate([items.expected_curvature(at, own).sum(axis=-1).ravel() for items, own in zip(sets, by_set)])


def _blocks(values: np.ndarray, size: int) -> list[np.ndarray]:
    return [padded(values[..., start : start + size], size) for start in range(0, values.shape[-1], size)]


def _arranged(n_categories: int, n_inputs: int, table: Array) -> Array:
    """[input..., item, category and node] to [item, category, input..., node], padded with zeros."""
    table = jnp.moveaxis(table.reshape(*table.shape[:-1], n_categories, -1), (-3, -2), (0, 1))
    return jnp.pad(table, [(0, 0), (0, 1), *((0, n_inputs - size) for size in table.shape[2:-1]), (0, 0)])
