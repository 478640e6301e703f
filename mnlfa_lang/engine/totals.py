"""The log-likelihood and its gradient in one compiled call, for a caller that wants them many thousand times."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mnlfa_lang.compiler.structure import Structure
from mnlfa_lang.engine.kernels.adaptation import Placement
from mnlfa_lang.engine.kernels.arrays import Array
from mnlfa_lang.engine.kernels.kernel import GRADIENT, prepare
from mnlfa_lang.engine.kernels.positive import pairwise_slots
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.runtime.cache import compiled, cpu, kernel_for
from mnlfa_lang.engine.runtime.runner import Grids, block_size, derivatives, grids_for, padded

CLOSED_FORM_FLOATS, CLOSED_FORM_ROWS = 2**20, (32, 512)  # in a block
VECTOR_WIDTH = 8  # a block's rows are a multiple of it


class Blocks(NamedTuple):
    """Each is [block, ..., row]. The rows that fill the last block have no weight."""

    design: Array
    responses: Array
    weights: Array
    placement: Placement | None = None


class Totals:
    """It is compiled for the number of rows, which a fit's few evaluations would not repay.

    With `placed_at`, each person's nodes stay where that vector puts them. That is faster, and further off less exact.
    """

    def __init__(self, likelihood: Likelihood, placed_at: np.ndarray | None = None) -> None:
        structure, rows, count = likelihood.structure, likelihood.rows, likelihood.n_rows
        self._coefficients, grids = likelihood.coefficients, grids_for(structure, likelihood.plan)
        most = block_size(structure, grids, order=GRADIENT)
        if likelihood.closed_form:
            most = int(np.clip(CLOSED_FORM_FLOATS // structure.n_slots**2, *CLOSED_FORM_ROWS))
        n_blocks = math.ceil(count / most)
        size = VECTOR_WIDTH * math.ceil(count / n_blocks / VECTOR_WIDTH)
        weights = np.pad(rows.weights, (0, -count % size)).reshape(-1, size)
        blocks = Blocks(in_blocks(rows.design, size), in_blocks(rows.responses, size), weights)
        if placed_at is not None:
            matrix = self._coefficients.at(placed_at).matrix
            blocks = blocks._replace(placement=compiled(_placements, (structure,), (matrix, blocks)))
        self._data = jax.device_put((blocks, grids), cpu())
        self._kernel = kernel_for(_totals, (structure,), (self._coefficients.fixed, *self._data), tuple)
        self._terms = self._coefficients.free[:, :3].astype(int).T

    @staticmethod
    def serves(likelihood: Likelihood) -> bool:
        """Independent rows on their own nodes, whose slots are linear in the vector."""
        plain = type(likelihood) is Likelihood and likelihood.devices.plain
        return plain and not (likelihood.plan.shared or likelihood.coefficients.formulas)

    def __call__(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        found = np.asarray(self._kernel(self._coefficients.at(vector).matrix, *self._data))
        slots, columns, entries = self._terms
        return found[-1, 0], np.bincount(entries, found[slots, columns] * self._coefficients.free[:, 3], len(vector))


def in_blocks(values: np.ndarray, size: int) -> np.ndarray:
    """[column, row] to [block, column, row]"""
    return padded(values, -(-values.shape[1] // size) * size).reshape(len(values), -1, size).swapaxes(0, 1)


def _placements(structure: Structure, matrix: Array, blocks: Blocks) -> Placement:
    def place(block: Blocks) -> Placement | None:
        return prepare(structure, pairwise_slots(structure, matrix @ block.design), block.responses).placement

    return lax.map(place, blocks)


def _totals(structure: Structure, matrix: Array, blocks: Blocks, grids: Grids) -> Array:
    """The gradient by the `matrix` [slot, column], above a row that starts with the log-likelihood."""

    def total(block: Blocks) -> Array:
        found = derivatives(structure, GRADIENT, matrix @ block.design, block.responses, grids, False, block.placement)
        weighted = (block.design * block.weights).T  # its first column is the constant
        return jnp.vstack([found.gradient @ weighted, found.loglik @ weighted])

    return lax.map(total, blocks).sum(axis=0)
