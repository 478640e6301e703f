"""Matrices that are safely positive definite, which need no eigenvectors."""

import numpy as np

from mnlfa_lang.engine.runtime.runner import lapack
from mnlfa_lang.estimation.tuning import TrustRegion

MARGIN = 10.0  # LAPACK only estimates the norm of an inverse, and rarely misses by a third of this


def is_above(matrix: np.ndarray, floor: float) -> bool:
    """Whether every eigenvalue is, at a tenth of the cost of finding them."""
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrix - floor * np.eye(len(matrix)))).all())
    except np.linalg.LinAlgError:
        return False


def upper_factor(matrix: np.ndarray, floor: float) -> np.ndarray | None:
    """Cholesky's, of a large matrix whose eigenvalues are all well above the floor. A small one is not worth SciPy."""
    if len(matrix) <= TrustRegion.many_directions:
        return None
    factor, failed = lapack().dpotrf(matrix.T)
    return factor if not failed and lapack().dpocon(factor, 1.0)[0] > MARGIN * floor else None


def solved(factor: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return lapack().dpotrs(factor, vector)[0]


def inverse_root(factor: np.ndarray) -> np.ndarray:
    return lapack().dtrtri(factor)[0]
