"""The default optimiser: a trust region, on cheap curvature at first and on the exact information at the end."""

from typing import NamedTuple

import numpy as np

from mnlfa_lang.compiler.likelihood import Curvature, Evaluation, Likelihood
from mnlfa_lang.progress import Advance

MAX_ITERATIONS = 200
MAX_RADIUS = 30.0
FLAT = 1e-10  # information for each row below which a direction is treated as flat
RIDGE = 1e-8
SECANT_PATIENCE = 14
SHORT_STEP = 0.2


class Run(NamedTuple):
    """`decrement` is the squared distance to the maximum in standard errors, as the curvature at `vector` sees it."""

    vector: np.ndarray
    point: Evaluation
    iterations: int
    converged: bool
    decrement: float
    step: np.ndarray
    ridge: np.ndarray


class Quadratic:
    """The local model. Negative curvature counts by its size, so that steps lead away from a saddle."""

    def __init__(self, gradient: np.ndarray, information: np.ndarray, n_obs: float, held: np.ndarray) -> None:
        if held.size:
            free = np.eye(len(gradient)) - held @ held.T
            gradient, information = free @ gradient, free @ information @ free + n_obs * held @ held.T
        self.values, self.vectors = np.linalg.eigh(information)
        self.slopes = gradient @ self.vectors
        self.sizes = np.maximum(np.abs(self.values), FLAT * n_obs)
        self.decrement = float((self.slopes**2 / self.sizes).sum())
        # Along a curved ridge the information is off by about the gradient, which is no sign of a saddle.
        self.saddle = bool((self.values < -1e-6 * n_obs - 10 * np.linalg.norm(gradient)).any())

    def step(self, radius: float) -> np.ndarray:
        damping = 0.0
        for _ in range(50):
            step = self.slopes / (self.sizes + damping)
            length = np.linalg.norm(step)
            if length <= 1.05 * radius:
                break
            damping += (length / radius - 1) * length**2 / (step**2 / (self.sizes + damping)).sum()
        if self.saddle and self.decrement < 1:
            step[0] = np.copysign(min(radius, 0.5), self.slopes[0])
        return self.vectors @ step


def tolerance(likelihood: Likelihood) -> float:
    return 1e-8 if likelihood.structure.closed_form else 1e-6


def maximise(
    likelihood: Likelihood,
    vector: np.ndarray,
    basis: np.ndarray,
    advance: Advance,
    max_iterations: int = MAX_ITERATIONS,
    roughly: float | None = None,
    information: np.ndarray | None = None,
    ridge: np.ndarray | None = None,
) -> Run:
    """With `roughly`, stop at that decrement and skip the exact information. `information` is one from nearby.

    Steps keep off the directions in `ridge`, by default those in which no row has a score at the start. Along them the
    quadrature's own error would otherwise lead the optimiser on without end.
    """
    closed_form, n_obs = likelihood.structure.closed_form, max(likelihood.sample.n_obs, 100)
    goal = roughly or tolerance(likelihood)
    cheap: Curvature = "expected" if closed_form else "outer"
    kind: Curvature = cheap if information is None else "observed" if closed_form else "none"
    point = likelihood.evaluate(vector, basis, kind)
    if kind == "none" and information is not None:
        point = point._replace(information=information)
    if ridge is None:
        sizes, directions = (
            np.linalg.eigh(np.nan_to_num(point.information))
            if kind == "outer"
            else (np.zeros(0), np.zeros((basis.shape[1], 0)))
        )
        ridge = directions[:, sizes < RIDGE * n_obs]
    radius, iterations, since_exact, poor_steps = 0.5 * np.sqrt(basis.shape[1]) + 0.5, 0, 0, 0
    while np.isfinite(point.loglik):
        model = Quadratic(point.gradient, point.information, n_obs, ridge)
        arrived = model.decrement < goal and not (model.saddle and kind == "observed")
        step = model.step(radius)
        if (arrived and (kind == "observed" or roughly)) or iterations >= max_iterations or radius < 1e-9:
            return Run(vector, point, iterations, arrived and kind == "observed", model.decrement, step, ridge)

        wanted: Curvature
        if closed_form:
            wanted = "observed" if kind == "observed" or model.decrement < 3 or iterations >= 12 else cheap
        elif poor_steps >= 2 and (kind == cheap or model.decrement > 0.3):
            wanted = "observed"  # rare categories and wrong models make outer products a poor guide
        elif not roughly and (
            model.decrement < 3 * goal or since_exact >= SECANT_PATIENCE or model.saddle or iterations > 30
        ):
            wanted = "observed"
        else:
            wanted = cheap if kind == cheap and model.decrement > len(step) / 4 else "none"
        trial = likelihood.evaluate(vector + basis @ step, basis, wanted)
        iterations += 1
        since_exact = 0 if wanted == "observed" else since_exact + 1

        predicted = point.gradient @ step - step @ point.information @ step / 2
        gain, length = trial.loglik - point.loglik, np.linalg.norm(step)
        if length < SHORT_STEP and np.isfinite(gain) and abs(gain) < 1:
            # Rounding and the movement of the nodes swamp a small gain, but not the gradients.
            gain = (point.gradient + trial.gradient) @ step / 2
        ratio = gain / max(predicted, 1e-300)
        poor_steps += kind == cheap and ratio < 0.4
        if wanted == "none" and np.isfinite(trial.loglik):
            updated = _secant_update(model, step, point.gradient - trial.gradient)
            trial = trial._replace(information=updated)
            if ratio <= 0:
                point, kind = point._replace(information=updated), wanted
        if ratio > 0 or (arrived and np.isfinite(trial.loglik) and gain > -goal):
            vector, point, kind = vector + basis @ step, trial, wanted
        if not ratio > 0.1 and not arrived:
            radius = float(length / (2 if wanted == "none" and np.isfinite(trial.loglik) else 4))
        elif ratio > 0.5:
            radius = min(max(radius, float(2.5 * length)), MAX_RADIUS)
        elif arrived and kind != "observed":
            radius /= 4
        advance(f"log-likelihood {point.loglik:.3f}")
    return Run(vector, point, iterations, False, np.inf, np.zeros(basis.shape[1]), ridge[:, :0])


def _secant_update(model: Quadratic, step: np.ndarray, fall: np.ndarray) -> np.ndarray:
    """BFGS with Powell's damping, which keeps the matrix positive definite."""
    information = (model.vectors * model.sizes) @ model.vectors.T
    pushed = information @ step
    expected, found = step @ pushed, step @ fall
    if not expected > 0:
        return information
    if found < 0.2 * expected:
        share = 0.8 * expected / (expected - found)
        fall = share * fall + (1 - share) * pushed
    return information - np.outer(pushed, pushed) / expected + np.outer(fall, fall) / (step @ fall)


def preconditioner(likelihood: Likelihood, vector: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Directions [entry, direction] in which a step of 1 is about one standard error."""
    point = likelihood.evaluate(vector, basis, "expected" if likelihood.structure.closed_form else "outer")
    values, vectors = np.linalg.eigh(np.nan_to_num(point.information))
    return basis @ vectors / np.sqrt(np.maximum(values, 1e-3 * likelihood.sample.n_obs))
