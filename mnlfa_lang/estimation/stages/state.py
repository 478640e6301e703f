"""The state of a fit, and the moves from which its stages are made."""

from typing import Any, NamedTuple

import numpy as np

from mnlfa_lang.compiler.tuning import Difficulty
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.quadrature import accuracy
from mnlfa_lang.engine.quadrature.difficulty import least_eigenvalue, room_to_align, safe_moves
from mnlfa_lang.estimation.geometry import Geometry, geometry
from mnlfa_lang.estimation.information import invert
from mnlfa_lang.estimation.optimizers import constrained, first_order, newton
from mnlfa_lang.estimation.optimizers.newton import Quadratic, Run
from mnlfa_lang.estimation.optimizers.objective import ValuedObjective
from mnlfa_lang.estimation.priors.model_prior import ModelPrior
from mnlfa_lang.estimation.priors.objective import WithPriors
from mnlfa_lang.estimation.problem import Problem, feasible_start
from mnlfa_lang.estimation.tuning import Convergence, Flatness, Rounds
from mnlfa_lang.progress import Advance


class FitState(NamedTuple):
    """`run` is the last point, in the directions of `geometry` and on the integration plan of `likelihood`."""

    problem: Problem
    optimizer: Any
    advance: Advance
    likelihood: Likelihood
    geometry: Geometry
    run: Run
    checked_at: np.ndarray  # the vector at which the plan was last checked
    error: float = 0.0  # of the integration there
    accurate: bool = True
    se_error: float = 0.0  # the share by which the integration leaves standard errors in doubt
    rounds: int = 0
    iterations: int = 0
    methods: tuple[str, ...] = ()
    prior: ModelPrior | None = None

    @property
    def objective(self) -> ValuedObjective:
        return self.with_prior(self.likelihood)

    def with_prior(self, likelihood: Likelihood) -> ValuedObjective:
        return WithPriors(likelihood, self.prior) if self.prior else likelihood

    @property
    def limit(self) -> int | None:
        return self.likelihood.model.options.max_iterations

    def steps_left(self, default: int) -> int:
        return default if self.limit is None else max(self.limit - self.iterations, 0)

    def binding(self, vector: np.ndarray) -> constrained.Binding:
        return constrained.binding(self.likelihood.parameters, vector, self.geometry.basis)


def rescaled(state: FitState, vector: np.ndarray) -> FitState:
    return state._replace(geometry=geometry(state.likelihood, vector, state.problem.units))


def counted(state: FitState, method: str, steps: int) -> FitState:
    return state._replace(iterations=state.iterations + steps, methods=tuple(dict.fromkeys([*state.methods, method])))


def refined(state: FitState, vector: np.ndarray, searching: bool = True) -> tuple[FitState, bool]:
    """With a plan that is accurate here, and whether values may have changed. Shared grids check themselves."""
    before, (after, error, accurate) = state.likelihood, accuracy.refine(state.likelihood, vector, searching=searching)
    state = state._replace(likelihood=after, error=error, accurate=accurate)
    changed = after.plan._replace(shared=None) != before.plan._replace(shared=None)
    return rescaled(state, vector) if after.structure != before.structure else state, changed


def by_newton(
    state: FitState, start: np.ndarray, steps: int | None = None, on: Likelihood | None = None, **options: Any
) -> FitState:
    """Newton's method on the state's likelihood, or `on` a rougher one. An inaccurate one gets only one round."""
    budget = state.steps_left(steps or (Convergence.newton_steps if state.accurate else Rounds.steps))

    def attempt(target: Likelihood, basis: np.ndarray, start: np.ndarray) -> Run:
        allowed = safe_moves(target, checked=state.rounds > 0)
        return newton.maximise(
            state.with_prior(target), start, basis, state.advance, budget, allowed=allowed, **options
        )

    target = on or state.likelihood
    run = attempt(target, state.geometry.basis, start)
    if not np.isfinite(run.loglik) and not state.methods:
        start = feasible_start(state.problem._replace(start=start))
        state = rescaled(state, start)
        run = attempt(target, state.geometry.basis, start)
    if run.decrement > Convergence.within_reach and (plain := accuracy.in_place_of_divergent(target, run.vector)):
        state, run = state._replace(likelihood=plain), attempt(plain, state.geometry.basis, start)
    return counted(state._replace(run=run), "Newton", run.iterations)


def by_optax(state: FitState, start: np.ndarray, optimizer: Any, steps: int) -> FitState:
    budget, basis = state.steps_left(steps), state.geometry.basis
    found, steps = first_order.maximise(state.objective, start, basis, optimizer, state.advance, budget)
    state = counted(state, "L-BFGS" if isinstance(optimizer, str) else "optax", steps)
    return inspected(refined(state, found)[0], found)


def is_collinear(state: FitState, vector: np.ndarray, limit: float = Difficulty.singular) -> bool:
    return len(state.likelihood.layout.integrated) > 2 and least_eigenvalue(state.likelihood, vector) < limit


def grid_room(state: FitState, vector: np.ndarray) -> float:
    """`room_to_align`, but without limit on a shared grid, which checks itself."""
    return np.inf if state.likelihood.plan.shared else room_to_align(state.likelihood, vector)


def inspected(state: FitState, vector: np.ndarray) -> FitState:
    """The convergence test at a point: the exact information, along whatever the constraints leave free."""
    likelihood, basis = state.likelihood, state.geometry.basis
    point = state.objective.evaluate(vector, basis, "observed" if basis.size else "none")
    run = Run(vector, point, 0, False, np.inf, np.zeros(basis.shape[1]), np.zeros((basis.shape[1], 0)))
    if not np.isfinite(point.loglik):
        return state._replace(run=run)
    held = state.binding(vector)
    if len(held.which):
        across = point.gradient - held.tangent @ (point.gradient @ held.tangent)
        curvature = constrained.link_curvature(likelihood.parameters, vector, basis, across)
        point = point._replace(information=point.information + curvature)
    flat = held.tangent.T @ invert(state.objective, vector, basis, point, held.tangent).flat
    information = held.tangent.T @ point.information @ held.tangent
    model = Quadratic(point.gradient @ held.tangent, information, max(likelihood.n_obs, Flatness.min_rows), flat)
    if len(held.which):
        multipliers = np.linalg.lstsq(held.normals.T, point.gradient)[0]
        slack = (multipliers > Convergence.multiplier)[~constrained.equalities(likelihood.parameters)[held.which]].any()
        close = model.decrement < Convergence.decrement_constrained and not (slack or len(held.broken))
    else:
        run, close = run._replace(step=model.step(1.0)), model.decrement < newton.tolerance(likelihood)
    run = run._replace(point=point, converged=close and not model.saddle, decrement=model.decrement)
    return state._replace(run=run)
