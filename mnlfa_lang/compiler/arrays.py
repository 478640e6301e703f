"""Small matrices, one for each person, with the persons on the last axis so that every operation vectorises."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

Array = Any

# From this many multiplications a person, a matrix-product library beats a fused loop.
LIBRARY_PRODUCT = 200_000


def take(table: Array, index: Any, axis: int = 0) -> Array:
    return jnp.take(table, np.asarray(index, np.int32), axis=axis, mode="clip")


def lookup(table: Array, index: np.ndarray) -> Array:
    """Rows of a table, and zeros where the index is negative."""
    return (
        jnp.where((index >= 0)[..., None], take(table, index), 0.0)
        if len(table)
        else jnp.zeros((*index.shape, table.shape[-1]))
    )


def scatter_index(shape: tuple[int, ...], *positions: np.ndarray) -> np.ndarray:
    """The index with which `lookup` puts a table's rows at these positions."""
    index = np.full(shape, -1)
    index[positions] = np.arange(positions[0].size).reshape(positions[0].shape)
    return index


def flat(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


def transposed(matrix: Array) -> Array:
    return matrix.swapaxes(0, 1)


def times(left: Array, right: Array) -> Array:
    """[i, k, person] by [k, j, person]"""
    if left.shape[0] * left.shape[1] * right.shape[1] >= LIBRARY_PRODUCT:
        return jnp.einsum("ikp,kjp->ijp", left, right)
    return (left[:, :, None] * right[None]).sum(axis=1)


def applied(matrix: Array, vector: Array) -> Array:
    return (matrix * vector[None]).sum(axis=1)


def diagonal(matrix: Array) -> Array:
    return take(flat(matrix), np.arange(len(matrix)) * (len(matrix) + 1))


def identity(size: int) -> np.ndarray:
    return np.eye(size)[:, :, None]


def inverse(matrix: Array) -> tuple[Array, Array]:
    """The inverse and the pivots, which multiply to the determinant and are positive if it is positive definite."""
    size = len(matrix)
    if size == 1:
        return 1 / matrix, matrix[0]
    if size == 2:
        determinant = matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]
        adjugate = take(flat(matrix), [[3, 1], [2, 0]]) * (2 * identity(2) - 1)
        return adjugate / determinant, jnp.stack([matrix[0, 0], determinant / matrix[0, 0]])

    def eliminate(current: Array, k: Array) -> tuple[Array, Array]:
        on_row = (jnp.arange(size) == k)[:, None, None]
        on_column = transposed(on_row)
        row, column, pivot = current[k][None], current[:, k][:, None], current[k, k]
        scaled = jnp.where(on_column, 1.0, row) / pivot
        return jnp.where(on_row, scaled, jnp.where(on_column, 0.0, current) - column * scaled), pivot

    return lax.scan(eliminate, matrix, jnp.arange(size))


def cholesky(matrix: Array) -> Array:
    def peel(rest: Array, k: Array) -> tuple[Array, Array]:
        column = jnp.where((jnp.arange(len(matrix)) >= k)[:, None], rest[k] * lax.rsqrt(rest[k, k]), 0.0)
        return rest - column[:, None] * column[None], column

    return jnp.sqrt(matrix) if len(matrix) == 1 else transposed(lax.scan(peel, matrix, jnp.arange(len(matrix)))[1])
