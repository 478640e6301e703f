"""The default optimiser: a trust region, on cheap curvature at first and on the exact information at the end."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mnlfa_lang.engine.likelihood import Curvature, Evaluation
from mnlfa_lang.estimation.optimizers.definite import is_above, solved, upper_factor
from mnlfa_lang.estimation.optimizers.objective import Objective
from mnlfa_lang.estimation.tuning import Convergence, Flatness, TrustRegion
from mnlfa_lang.progress import Advance


class Run(NamedTuple):
    """`decrement` is the squared distance to the maximum in standard errors, as the curvature at `vector` sees it."""

    vector: np.ndarray
    point: Evaluation
    iterations: int
    converged: bool
    decrement: float
    step: np.ndarray
    ridge: np.ndarray

    @classmethod
    def before(cls, vector: np.ndarray) -> "Run":
        """At a start, where nothing has been evaluated."""
        return cls(vector, Evaluation(-np.inf, np.zeros(0), np.eye(0)), 0, False, np.inf, np.zeros(0), np.eye(0))

    @property
    def loglik(self) -> float:
        return self.point.loglik


class Quadratic:
    """The local model. Negative curvature counts by its size, so that steps lead away from a saddle."""

    def __init__(self, gradient: np.ndarray, information: np.ndarray, n_obs: float, held: np.ndarray) -> None:
        if held.size:
            gradient, information = gradient - held @ (gradient @ held), information - information @ held @ held.T
            information = information - held @ (held.T @ information - n_obs * held.T)
        self.gradient, self.curvature, self.saddle = gradient, information, False
        self._spectrum: tuple[np.ndarray, np.ndarray] | None = None
        if (factor := upper_factor(information, Flatness.flat * n_obs)) is not None:
            self._newton = solved(factor, gradient)
        elif not is_above(information, Flatness.flat * n_obs):
            values, vectors = np.linalg.eigh(information)
            self._spectrum = sizes, _ = np.maximum(np.abs(values), Flatness.flat * n_obs), vectors
            self.curvature = (vectors * sizes) @ vectors.T
            # Along a curved ridge the information is off by about the gradient, which is no sign of a saddle.
            self.saddle = bool((values < Flatness.saddle * n_obs - 10 * np.linalg.norm(gradient)).any())
            self._newton = vectors @ (gradient @ vectors / sizes)
        else:
            self._newton = np.linalg.solve(information, gradient)
        self.decrement = float(gradient @ self._newton)

    def step(self, radius: float) -> np.ndarray:
        if not self.saddle and np.linalg.norm(self._newton) <= 1.05 * radius:
            return self._newton
        if not self._spectrum and len(self.gradient) > TrustRegion.many_directions:
            return self._damped(radius)
        sizes, vectors = self._spectrum or np.linalg.eigh(self.curvature)
        slopes, damping = self.gradient @ vectors, 0.0
        for _ in range(50):
            step = slopes / (sizes + damping)
            length = np.linalg.norm(step)
            if length <= 1.05 * radius:
                break
            damping += (length / radius - 1) * length**2 / (step**2 / (sizes + damping)).sum()
        if self.saddle and self.decrement < 1:
            step[0] = np.copysign(min(radius, 0.5), slopes[0])
        return vectors @ step

    def _damped(self, radius: float) -> np.ndarray:
        """The same iteration on Cholesky factors (Moré and Sorensen, 1983), of which it needs only a few."""
        damping, step = 0.0, self._newton
        for _ in range(50):
            factor = np.linalg.cholesky(self.curvature + damping * np.eye(len(step))).T
            step = solved(factor, self.gradient)
            if (length := np.linalg.norm(step)) <= 1.05 * radius:
                break
            damping += (length / radius - 1) * length**2 / (step @ solved(factor, step))
        return step


def tolerance(objective: Objective) -> float:
    decrement = Convergence.decrement_closed_form if objective.closed_form else Convergence.decrement_integrated
    return _for_size(decrement, objective)


def _for_size(allowance: float, objective: Objective) -> float:
    return allowance * max(1.0, objective.n_obs / Convergence.for_rows)


class _Schedule:
    """Which curvature the next point gets. "none" stands for a secant update of the present one."""

    def __init__(self, closed_form: bool, goal: float, rough: bool) -> None:
        self.closed_form, self.goal, self.rough = closed_form, goal, rough
        self.steps = self.since_exact = self.poor_steps = 0
        self.decrements: list[float] = []
        self.foreseen = False  # whether the last step gained what the exact information promised

    def next(self, present: Curvature, model: Quadratic) -> Curvature:
        if self.closed_form:
            return "observed" if present == "observed" or model.decrement < 3 or self.steps >= 12 else "expected"
        self.decrements.append(max(model.decrement, 1e-300))
        last, near = np.array(self.decrements[-3:]), model.decrement < len(model.gradient) / 4
        rate = (last[1:] / last[:-1]).max(initial=1 / 6 if len(last) == 1 else 0.0)
        if self.poor_steps >= 2 and (present == "outer" or (model.decrement > 0.3 and not (near and self.foreseen))):
            return "observed"  # rare categories and wrong models make outer products a poor guide
        slow = self.since_exact >= TrustRegion.secant_patience or self.steps > 2 * TrustRegion.secant_patience
        slow |= self.since_exact == self.steps == 2 and present == "none" and rate > TrustRegion.slow_rate  # few rows
        # The exact information is dear, so it is taken at the step that is expected to arrive.
        left = 1 / 3 if len(model.gradient) > TrustRegion.many_directions else min(2 * rate, 1 / 3)
        if not self.rough and (model.decrement * left < self.goal or model.saddle or slow):
            return "observed"
        return "outer" if present == "outer" and not near else "none"

    def record(self, present: Curvature, following: Curvature, ratio: float) -> None:
        self.steps, self.foreseen = self.steps + 1, present != "outer" and abs(ratio - 1) < 0.2
        self.since_exact = 0 if following == "observed" else self.since_exact + 1
        self.poor_steps += present == "outer" and ratio < TrustRegion.poor_ratio


def maximise(
    objective: Objective,
    vector: np.ndarray,
    basis: np.ndarray,
    advance: Advance,
    max_iterations: int = Convergence.newton_steps,
    roughly: float | None = None,
    information: np.ndarray | None = None,
    ridge: np.ndarray | None = None,
    allowed: Callable[[np.ndarray, np.ndarray], bool] | None = None,
    known: Evaluation | None = None,
) -> Run:
    """With `roughly`, stop at that decrement and skip the exact information. `information` is one from nearby.

    Steps keep off the directions in `ridge`, by default those in which no row has a score at the start. Along them the
    quadrature's own error would otherwise lead the optimiser on without end. `allowed` can refuse a move. `known` is
    the value and gradient at the start, where an earlier run has ended.
    """
    size, n_obs, goal = basis.shape[1], max(objective.n_obs, Flatness.min_rows), roughly or tolerance(objective)
    secants_pay = information is not None and objective.n_rows > TrustRegion.few_rows
    schedule = _Schedule(objective.closed_form and not secants_pay, goal, rough=bool(roughly))
    kind: Curvature = objective.positive_curvature if information is None else "none"
    point = known or objective.evaluate(vector, basis, kind)
    if information is not None:
        point = point._replace(information=information)
    if ridge is None and kind == "outer" and not is_above(point.information, Flatness.ridge * n_obs):
        sizes, directions = np.linalg.eigh(np.nan_to_num(point.information))
        ridge = directions[:, sizes < Flatness.ridge * n_obs]
    if kind == "outer" and size > max(TrustRegion.few_directions, n_obs / TrustRegion.rows_for_outer):
        point, kind = objective.evaluate(vector, basis, "observed"), "observed"
    ridge, radius = np.zeros((size, 0)) if ridge is None else ridge, 0.5 * np.sqrt(size) + 0.5
    best, astray = Run.before(vector), _for_size(TrustRegion.astray, objective)
    while np.isfinite(point.loglik):
        if point.loglik < best.loglik - astray:  # a poor integral's gradients have led it downhill
            return best._replace(iterations=schedule.steps)
        model = Quadratic(point.gradient, point.information, n_obs, ridge)
        exact, step = kind == "observed", model.step(radius)
        here = Run(vector, point, schedule.steps, False, model.decrement, step, ridge)
        best = here if here.loglik > best.loglik else best
        arrived = model.decrement < goal and not (model.saddle and exact)
        if (arrived and (exact or roughly)) or schedule.steps >= max_iterations or radius < TrustRegion.min_radius:
            return here._replace(converged=arrived and exact)

        if allowed and not allowed(vector, vector + basis @ step):
            radius = float(np.linalg.norm(step)) / 2
            continue
        wanted = schedule.next(kind, model)
        trial = objective.evaluate(vector + basis @ step, basis, wanted)
        gain, length = gain_of(point, trial, step), float(np.linalg.norm(step))
        ratio = gain / max(point.gradient @ step - step @ point.information @ step / 2, 1e-300)
        schedule.record(kind, wanted, ratio)
        learns = wanted == "none" and np.isfinite(gain)  # even from a step that is turned down
        if learns:
            updated = secant_update(model.curvature, step, point.gradient - trial.gradient)
            point, trial, kind = point._replace(information=updated), trial._replace(information=updated), wanted
        if ratio > 0 or (arrived and gain > -goal):
            vector, point, kind = vector + basis @ step, trial, wanted
        if not ratio > TrustRegion.shrink_below and not arrived:
            radius = length / (2 if learns else 4)
        elif ratio > TrustRegion.grow_above:
            radius = min(max(radius, 2.5 * length), TrustRegion.max_radius)
        elif arrived and kind != "observed":
            radius /= 4
        advance(f"objective {point.loglik:.3f}")
    return Run(vector, point, schedule.steps, False, np.inf, np.zeros(size), ridge[:, :0])


def gain_of(point: Evaluation, trial: Evaluation, step: np.ndarray) -> float:
    """Rounding and the movement of the nodes swamp a small gain in the log-likelihood, but not in the gradients."""
    gain = trial.loglik - point.loglik
    small = np.linalg.norm(step) < TrustRegion.short_step and abs(gain) < 1
    return float((point.gradient + trial.gradient) @ step / 2 if small else gain)


def secant_update(information: np.ndarray, step: np.ndarray, fall: np.ndarray) -> np.ndarray:
    """BFGS with Powell's damping, which keeps the matrix positive definite."""
    pushed = information @ step
    expected, found = step @ pushed, step @ fall
    if not expected > 0:
        return information
    if found < 0.2 * expected:
        share = 0.8 * expected / (expected - found)
        fall = share * fall + (1 - share) * pushed
    return information + np.column_stack([fall / (step @ fall), -pushed / expected]) @ np.array([fall, pushed])
