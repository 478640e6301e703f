"""Constraints that are more than ties: sequential quadratic programming, and the directions that they leave free."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.estimation.optimizers.objective import Objective, preconditioner
from mnlfa_lang.estimation.tuning import Convergence
from mnlfa_lang.progress import Advance

STEP, SHORT_STEP = 1e-5, 1e-7
BENT, ROUNDING = 1e-3, 1e-10  # a second difference over the first, and over the value
CURVATURE_STEP = 1e-3


class Binding(NamedTuple):
    """The constraints that hold with equality at a point."""

    which: np.ndarray
    normals: np.ndarray  # [constraint, direction], of length 1
    tangent: np.ndarray  # [direction, free direction], orthonormal
    broken: np.ndarray
    n_equalities: int


def slopes(
    function: Callable[[np.ndarray], np.ndarray], vector: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A vectorised function's value, and its central differences [value, direction].

    A value that bends within the step, as far from the baseline one can, takes a shorter one.
    """

    def differences(step: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        steps = step * directions
        values = function(vector[:, None] + np.hstack([np.zeros((len(vector), 1)), steps, -steps]))
        centre, (up, down) = values[:, :1], np.split(values[:, 1:], 2, axis=1)
        with np.errstate(invalid="ignore"):
            rise, bend = up - down, np.abs(up + down - 2 * centre).max(axis=1, initial=0.0)
            bent = bend > np.maximum(BENT * np.abs(rise).max(axis=1, initial=0.0), ROUNDING * np.abs(centre[:, 0]))
        return centre[:, 0], rise / (2 * step), bent

    values, jacobian, bent = differences(STEP)
    if bent.any():
        jacobian[bent] = differences(SHORT_STEP)[1][bent]
    return values, jacobian


def link_curvature(parameters: Parameters, vector: np.ndarray, basis: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """What turns the observed information in log variances and Fisher's z into that in variances and covariances.

    The two differ wherever the gradient is not 0, as it is under a constraint.
    """

    def jacobian(at: np.ndarray) -> np.ndarray:
        return slopes(parameters.values, at, basis)[1][parameters.first_rows]

    here = jacobian(vector)
    lengths = np.maximum(np.linalg.norm(here, axis=1), 1e-300)
    natural_gradient = np.linalg.lstsq(here.T / lengths, gradient)[0] / lengths
    steps = CURVATURE_STEP * basis.T
    changes = np.array([natural_gradient @ (jacobian(vector + step) - jacobian(vector - step)) for step in steps])
    return (changes + changes.T) / (4 * CURVATURE_STEP)


def equalities(parameters: Parameters) -> np.ndarray:
    return np.array([constraint.equality for constraint in parameters.constraints], bool)


def binding(parameters: Parameters, vector: np.ndarray, basis: np.ndarray) -> Binding:
    if not parameters.constraints:
        return Binding(np.zeros(0, int), basis[:0], np.eye(basis.shape[1]), np.zeros(0, int), 0)
    values, jacobian = slopes(parameters.constraint_values, vector, basis)
    lengths = np.maximum(np.linalg.norm(np.nan_to_num(jacobian), axis=1), 1e-9)
    distances, equality = np.nan_to_num(values / lengths, nan=-np.inf), equalities(parameters)
    which = np.flatnonzero(equality | (distances < Convergence.touching))
    normals = np.nan_to_num(jacobian[which]) / lengths[which, None]
    _, sizes, right = np.linalg.svd(normals)
    broken = np.flatnonzero(np.where(equality, np.abs(distances), -distances) > Convergence.touching)
    n_equalities = int((np.linalg.svd(normals[equality[which]], compute_uv=False) > 1e-6).sum())
    return Binding(which, normals, right[(sizes > 1e-6).sum() :].T, broken, n_equalities)


class Constraints(NamedTuple):
    """`values` takes [entry, point] to [constraint, point]. An equality must be 0, and any other at least 0."""

    values: Callable[[np.ndarray], np.ndarray]
    equality: np.ndarray


def maximise(
    objective: Objective, subject_to: Constraints, origin: np.ndarray, basis: np.ndarray, advance: Advance, steps: int
) -> tuple[np.ndarray, int]:
    """By SciPy's sequential quadratic programming: the last vector, and the number of steps taken."""
    from scipy.optimize import minimize

    directions = preconditioner(objective, origin, basis)
    lengths = np.linalg.norm(np.nan_to_num(slopes(subject_to.values, origin, directions)[1]), axis=1)
    lengths[lengths == 0] = 1.0
    baseline = objective.evaluate(origin, directions).loglik

    def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        point = objective.evaluate(origin + directions @ position, directions)
        advance(f"objective {point.loglik:.3f}")
        return (baseline - point.loglik, -point.gradient) if np.isfinite(point.loglik) else (1e12, 0 * position)

    @lru_cache(maxsize=1)
    def constraints(position: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
        values, jacobian = slopes(subject_to.values, origin + directions @ position, directions)
        return np.nan_to_num(values / lengths, nan=-1e6), np.nan_to_num(jacobian / lengths[:, None])

    def of_kind(kind: str, rows: np.ndarray) -> dict[str, object]:
        values, jacobian = (lambda at: constraints(tuple(at))[0][rows]), (lambda at: constraints(tuple(at))[1][rows])
        return {"type": kind, "fun": values, "jac": jacobian}

    start, inequalities = np.zeros(directions.shape[1]), np.flatnonzero(~subject_to.equality)
    independent = _independent(constraints(tuple(start))[1], np.flatnonzero(subject_to.equality))
    specification = [of_kind(kind, rows) for kind, rows in (("eq", independent), ("ineq", inequalities)) if len(rows)]
    options = {"maxiter": steps, "ftol": 1e-11 if objective.closed_form else 1e-8}
    found = minimize(loss, start, jac=True, method="SLSQP", constraints=specification, options=options)
    return origin + directions @ found.x, int(found.nit)


def _independent(jacobian: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The solver fails on a constraint that repeats the others."""
    kept: list[int] = []
    for row in rows:
        if np.linalg.matrix_rank(jacobian[[*kept, row]], tol=1e-7) > len(kept) or not jacobian[row].any():
            kept.append(row)
    return np.array(kept, int)
