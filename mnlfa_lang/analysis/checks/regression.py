"""Least squares on orthonormal columns, and how far it overfits."""

import numpy as np

from mnlfa_lang.data.compression import members_of

LEAST_LEFT = 1e-2  # 1 - leverage counts as at least this


def column_basis(matrix: np.ndarray, least: float = 1e-10) -> np.ndarray:
    """Orthonormal columns with the same span, less what varies under `least` once each column has length 1."""
    sizes = np.linalg.norm(matrix, axis=0)
    scaled = matrix[:, sizes > 0] / sizes[sizes > 0]
    values, vectors = np.linalg.eigh(scaled.T @ scaled)
    kept = values > least
    return scaled @ (vectors[:, kept] / np.sqrt(values[kept]))


def one_less_leverage(basis: np.ndarray) -> np.ndarray:
    """The share of each row's variance that is left in its residual."""
    return np.maximum(1 - (basis**2).sum(axis=1), LEAST_LEFT)


def left_out_multipliers(basis: np.ndarray, multipliers: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
    """For a sum of residuals times `multipliers`, those that give it as if the row or its cluster were left out."""
    if clusters is None:
        return multipliers / one_less_leverage(basis)
    found = multipliers.copy()
    for rows in members_of(clusters):
        axes, sizes, _ = np.linalg.svd(basis[rows], full_matrices=False)
        found[rows] += axes @ (multipliers[rows] @ axes * (1 / np.maximum(1 - sizes**2, LEAST_LEFT) - 1))
    return found
