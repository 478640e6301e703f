"""The way to the maximum, as stages from one immutable state to the next. `stages_for` lists them in order."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mnlfa_lang.compiler.tuning import Difficulty
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.quadrature import accuracy, plans
from mnlfa_lang.engine.quadrature.difficulty import least_eigenvalue, max_discrimination, room_to_align, safe_moves
from mnlfa_lang.engine.runtime.devices import meanwhile
from mnlfa_lang.errors import ModelError, listing
from mnlfa_lang.estimation.boundaries import leave_false_boundary
from mnlfa_lang.estimation.diagnostics.weak_directions import error_in_weak_directions
from mnlfa_lang.estimation.geometry import Geometry, geometry
from mnlfa_lang.estimation.information import SUSPECT, invert
from mnlfa_lang.estimation.nested.scale import losing_their_scale
from mnlfa_lang.estimation.optimizers import constrained, first_order, newton
from mnlfa_lang.estimation.optimizers.definite import is_above
from mnlfa_lang.estimation.optimizers.newton import Quadratic, Run
from mnlfa_lang.estimation.optimizers.objective import ValuedObjective
from mnlfa_lang.estimation.priors.model_prior import ROUNDINGS, ModelPrior
from mnlfa_lang.estimation.priors.objective import WithPriors, log_density
from mnlfa_lang.estimation.problem import Problem, feasible_start
from mnlfa_lang.estimation.signs import turned_round, with_conventional_signs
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


def maximise(problem: Problem, optimizer: Any, advance: Advance) -> FitState:
    if prior := ModelPrior.of(problem.likelihood, problem.units):
        problem = problem._replace(start=prior.units.inside(problem.start))
    likelihood, start = problem.likelihood, problem.start
    shape = geometry(likelihood, start, problem.units)
    state = FitState(problem, optimizer, advance, likelihood, shape, Run.before(start), start, prior=prior)
    return functools.reduce(lambda state, stage: stage(state), stages_for(state), state)


def stages_for(state: FitState) -> list[Callable[[FitState], FitState]]:
    """A stage that finds nothing to do returns the state as it is."""
    rescues = [free_formulas, fall_back_on_lbfgs]
    closing = [turn_to_priors, sharpen_priors, leave_boundaries, add_points]
    closing += [keep_constraints, orient_factors, check_gradient, settle, check_information]
    if not state.geometry.basis.size:
        return [evaluate_fixed_model]
    if state.optimizer != "newton":
        return [climb_by_optax, *closing]
    if state.likelihood.closed_form:
        return [climb_closed_form, *rescues, *closing]
    return [climb_integral, refine_between_rounds, sharpen_integral, update_ridge, *rescues, *closing]


def evaluate_fixed_model(state: FitState) -> FitState:
    start = feasible_start(state.problem)
    return _inspected(_refined(state, start, searching=False)[0], start)


def climb_by_optax(state: FitState) -> FitState:
    start = feasible_start(state.problem)
    state = _optax(_rescaled(state, start), start, state.optimizer, Convergence.optax_steps)
    within_reach = not state.run.converged and state.run.decrement < Convergence.within_reach
    return _newton(state, state.run.vector) if within_reach else state


def climb_closed_form(state: FitState) -> FitState:
    model = state.likelihood.model
    with meanwhile(state.likelihood.compile_ahead if model.options.robust or model.nesting else None):
        if on_some := _on_subsample(state, state.likelihood):
            return _newton(state, on_some.vector, information=on_some.point.information)
        return _newton(state, state.run.vector)


def climb_integral(state: FitState) -> FitState:
    """Rough steps on fewer rows or nodes, the first check of the plan where they end, and one round from there."""
    likelihood, first, known = state.likelihood, state.run.vector, None
    with meanwhile(None if likelihood.plan.shared else likelihood.compile_ahead):
        if not (rough := _on_subsample(state, likelihood)):
            coarse = plans.with_rough_nodes(likelihood, first)
            state = _newton(state, first, Rounds.steps, coarse, roughly=Convergence.rough_decrement)
            rough, same = state.run, coarse.plan._replace(shared=None) == state.likelihood.plan._replace(shared=None)
            known = rough.point if same else None
    # A run that ends at nearly collinear factors may have followed its grid's error there.
    trusted = not _collinear(state, rough.vector, 3 * Difficulty.nearly_singular)
    state, changed = _refined(state, rough.vector if trusted else first)
    if trusted and changed:
        trusted = state.objective.loglik(rough.vector) >= state.objective.loglik(first)
    state = state._replace(checked_at=rough.vector if trusted else first)
    if trusted and state.likelihood.structure == likelihood.structure and np.isfinite(rough.loglik):
        carried = {"information": rough.point.information, "ridge": rough.ridge, "known": None if changed else known}
        return _newton(state, rough.vector, Rounds.steps, None, **carried)
    return _newton(state, state.checked_at, Rounds.steps)


def refine_between_rounds(state: FitState) -> FitState:
    """On too few nodes, the optimiser chases their error."""
    for _ in range(Rounds.most):
        run, start = state.run, state.checked_at
        moved = state.geometry.distance(run.vector - start)
        near = Rounds.unchecked_move_interpolated if state.likelihood.plan.fine else Rounds.unchecked_move
        if run.converged and state.accurate and moved <= near and not _lost_room(state):
            return state
        if ((state.rounds > 2 or plans.is_dense(state.likelihood)) and _runs_away(state)) or _loses_scale(state):
            break
        strayed = not (state.rounds or run.converged) and _collinear(state, run.vector, Difficulty.nearly_singular)
        reached = (run.vector + start) / 2 if strayed else run.vector
        likelihood = state.likelihood if run.converged else plans.with_usual_points(state.likelihood)
        has_more_points = likelihood.plan != state.likelihood.plan
        state, changed = _refined(state._replace(likelihood=likelihood), reached)
        changed |= has_more_points
        if changed:  # a grid that was too coarse can have led the optimiser to its own error
            start = max(reached, start, key=state.objective.loglik)
        elif run.converged or (state.rounds and run.iterations < Rounds.steps) or not state.accurate:
            return state
        else:
            start = run.vector
        state = _newton(state._replace(rounds=state.rounds + 1, checked_at=start), start, Rounds.steps)
    state, changed = _refined(state, state.run.vector)
    return _inspected(state, state.run.vector) if changed else state


def sharpen_integral(state: FitState) -> FitState:
    """Where a steep item leaves the likelihood nearly flat, an error that is allowed still distorts it."""
    run = state.run
    if not run.converged or is_above(run.point.information, Flatness.nearly_flat):
        return state
    sharper = accuracy.sharpened(state.likelihood, run.vector)
    if sharper.plan == state.likelihood.plan:
        return state
    switched = sharper.structure != state.likelihood.structure
    state = state._replace(likelihood=sharper, checked_at=run.vector)
    state = _rescaled(_refined(state, run.vector)[0], run.vector) if switched else state
    return refine_between_rounds(_newton(state, run.vector, Rounds.steps, ridge=None if switched else run.ridge))


def update_ridge(state: FitState) -> FitState:
    """What was flat at the start need not be now, and the other way round."""
    run = state.run
    in_doubt = run.ridge.size or not (run.converged or _collinear(state, run.vector))
    in_doubt = in_doubt and not _loses_scale(state)
    if in_doubt and np.isfinite(run.loglik) and (flat := _flat(state)).shape != run.ridge.shape:
        return _newton(state, run.vector, ridge=flat)
    return state


def free_formulas(state: FitState) -> FitState:
    """A formula's entry can have no effect at the start and gain one on the way."""
    if state.likelihood.coefficients.formulas and state.geometry.aliased.size:
        return _newton(_rescaled(state, state.run.vector), state.run.vector)
    return state


def fall_back_on_lbfgs(state: FitState) -> FitState:
    """Only where nothing else explains why Newton's method stopped short."""
    run = state.run
    if run.converged or state.limit is not None or not state.accurate or state.likelihood.parameters.constraints:
        return state
    if not np.isfinite(run.loglik) or _collinear(state, run.vector) or _runs_away(state) or _flat(state).size:
        return state
    state = _optax(state, run.vector, "lbfgs", Convergence.fallback_steps)
    return state if state.run.converged else _newton(state, state.run.vector)


def turn_to_priors(state: FitState) -> FitState:
    """The likelihood is the same with a factor turned round, and the start knows nothing of a prior's side."""
    model = state.likelihood.model
    for factor in model.factors if state.prior and np.isfinite(state.run.loglik) else ():
        turned = turned_round(state.likelihood.parameters, vector := state.run.vector, factor, model.groups)
        preferred = state.prior and log_density(state.prior, turned) > log_density(state.prior, vector)
        if preferred and state.objective.loglik(turned) > state.objective.loglik(vector) + Convergence.turning_gain:
            state = _newton(state, turned)
    return state


def sharpen_priors(state: FitState) -> FitState:
    """A Laplace prior's peak starts rounded. A sampler's start can stay so."""
    if not (state.prior and "laplace" in state.prior.families) or state.likelihood.model.options.sampled:
        return state
    units = state.prior.units
    for rounding in ROUNDINGS[1:] if np.isfinite(state.run.loglik) else ():
        state = _newton(state._replace(prior=ModelPrior(units, rounding)), state.run.vector)
    return state


def leave_boundaries(state: FitState) -> FitState:
    """An integral that has not converged has other troubles, which a restart would only meet again."""
    if not (np.isfinite(state.run.loglik) and (state.run.converged or state.likelihood.closed_form)):
        return state
    states = [state]  # a restart that is turned down still counts its steps

    def restart(vector: np.ndarray) -> Run:
        states.append(_newton(states[-1], vector))
        return states[-1].run

    start, units = state.problem.start, state.problem.units
    noise = Rounds.noise_in_gain * state.error * plans.is_qmc(state.likelihood)
    run = leave_false_boundary(state.likelihood, state.run, start, units, restart, state.objective, noise)
    return states[-1]._replace(run=run)


def add_points(state: FitState) -> FitState:
    """From as many points as the search needed to as many as the result does. That moves the maximum very little."""
    before, run = state.likelihood, state.run
    within = state.error <= accuracy.allowed_error(before)
    if not (plans.is_qmc(before) and state.accurate) or (within and plans.has_enough_points(before)):
        return state
    if not run.converged and not before.parameters.constraints:
        return state._replace(accurate=within)
    state, changed = _refined(state, run.vector, searching=False)
    if not changed:
        return state
    return _newton(state, run.vector, Rounds.steps, information=run.point.information, ridge=run.ridge)


def keep_constraints(state: FitState) -> FitState:
    parameters = state.likelihood.parameters
    if not len(state.binding(state.run.vector).which):
        return state
    constraints = constrained.Constraints(parameters.constraint_values, constrained.equalities(parameters))
    # The free maximum is the nearer start, unless it has run off along what only the constraints identify.
    for vector in [state.run.vector] * state.run.converged + [state.problem.start]:
        for _ in range(2):  # a second run starts from fresh curvature
            basis, budget = state.geometry.basis, state.steps_left(Convergence.sqp_steps)
            vector, steps = constrained.maximise(state.objective, constraints, vector, basis, state.advance, budget)
            state = _inspected(_counted(state, "SQP", steps), vector)
            if state.run.converged:
                return state
    if len((held := state.binding(state.run.vector)).broken) and state.limit is None:
        failing = [parameters.constraints[at] for at in held.which]
        cause = f"found no values that satisfy {listing(each.text for each in failing)}"
        remedy = "Check that the constraints, bounds and fixed values can all hold, or give starting values."
        raise ModelError(cause, remedy, failing[0].span)
    return state


def orient_factors(state: FitState) -> FitState:
    likelihood, run = state.likelihood, state.run
    noise = 6 * state.error * plans.is_qmc(likelihood)  # only those points are not symmetric
    flipped = with_conventional_signs(likelihood, run.vector, run.loglik, noise, objective=state.objective)
    if flipped is None or len(state.binding(flipped).broken):
        return state
    if noise and run.converged and not likelihood.parameters.constraints:
        return _newton(state, flipped)
    return _inspected(state, flipped)


def check_gradient(state: FitState) -> FitState:
    """Nodes can integrate the likelihood well and its gradient badly: near collinearity, or for a steep item."""
    likelihood, run = state.likelihood, state.run
    if not (run.converged and state.accurate) or plans.is_qmc(likelihood) or state.binding(run.vector).which.size:
        return state
    steep = plans.is_deep(likelihood) and max_discrimination(likelihood, run.vector) > Difficulty.steep
    cramped = _grid_room(state, run.vector) < Difficulty.unguarded
    if steep or cramped or _collinear(state, run.vector, Difficulty.nearly_singular):
        sizes, axes = np.linalg.eigh(run.point.information)
        curved = sizes > Flatness.curved
        root = state.geometry.basis @ axes[:, curved] / np.sqrt(sizes[curved])
        if (left := accuracy.shortfall(state.objective.loglik, run.vector, root)) > accuracy.allowed_error(likelihood):
            return state._replace(error=left, accurate=False)
    return state


def settle(state: FitState) -> FitState:
    """Along a direction that is barely identified, the information changes even within the last small step."""
    shortest, longest = Convergence.unsettled if state.likelihood.closed_form else Convergence.unsettled_integrated
    for _ in range(Convergence.settling_steps):
        run = state.run
        if not (run.converged and shortest < np.linalg.norm(run.step) < longest):
            break
        nearer = _inspected(state, run.vector + state.geometry.basis @ run.step)
        if not nearer.run.converged:
            break
        state = nearer
    return state


def check_information(state: FitState) -> FitState:
    """An error that the log-likelihood can bear may swamp a weak direction's curvature. More nodes are then tried."""
    for tries in () if state.likelihood.model.options.sampled else range(Rounds.for_information, -1, -1):
        likelihood, run = state.likelihood, state.run
        if not (run.converged and state.accurate and plans.depth(likelihood)) or state.binding(run.vector).which.size:
            break
        error = error_in_weak_directions(likelihood, state.with_prior, run, state.geometry.basis)
        if error < Rounds.se_error or not (tries and (finer := plans.for_weak_directions(likelihood))):
            return state._replace(se_error=error)
        state = state._replace(likelihood=finer)
        state = _newton(state, run.vector, Rounds.steps, information=run.point.information, ridge=run.ridge)
    return state


def _rescaled(state: FitState, vector: np.ndarray) -> FitState:
    return state._replace(geometry=geometry(state.likelihood, vector, state.problem.units))


def _counted(state: FitState, method: str, steps: int) -> FitState:
    return state._replace(iterations=state.iterations + steps, methods=tuple(dict.fromkeys([*state.methods, method])))


def _refined(state: FitState, vector: np.ndarray, searching: bool = True) -> tuple[FitState, bool]:
    """With a plan that is accurate here, and whether values may have changed. Shared grids check themselves."""
    before, (after, error, accurate) = state.likelihood, accuracy.refine(state.likelihood, vector, searching=searching)
    state = state._replace(likelihood=after, error=error, accurate=accurate)
    changed = after.plan._replace(shared=None) != before.plan._replace(shared=None)
    return _rescaled(state, vector) if after.structure != before.structure else state, changed


def _newton(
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
        state = _rescaled(state, start)
        run = attempt(target, state.geometry.basis, start)
    if run.decrement > Convergence.within_reach and (plain := accuracy.in_place_of_divergent(target, run.vector)):
        state, run = state._replace(likelihood=plain), attempt(plain, state.geometry.basis, start)
    return _counted(state._replace(run=run), "Newton", run.iterations)


def _optax(state: FitState, start: np.ndarray, optimizer: Any, steps: int) -> FitState:
    budget, basis = state.steps_left(steps), state.geometry.basis
    found, steps = first_order.maximise(state.objective, start, basis, optimizer, state.advance, budget)
    state = _counted(state, "L-BFGS" if isinstance(optimizer, str) else "optax", steps)
    return _inspected(_refined(state, found)[0], found)


def _on_subsample(state: FitState, likelihood: Likelihood) -> Run | None:
    """With very many rows, the maximum and the information of a share of them. None if those are too few."""
    if (count := likelihood.n_rows // Rounds.subsample_share) < Rounds.min_subsample or likelihood.model.nesting:
        return None
    rows, totals, basis = likelihood.rows, np.cumsum(likelihood.rows.weights), state.geometry.basis
    chosen = np.searchsorted(totals, np.sort(np.random.default_rng(0).uniform(0, totals[-1], count)))
    some = likelihood.on(rows.take(chosen)._replace(weights=np.full(count, totals[-1] / count)))
    nearer = _on_subsample(state, some)
    start, information = (nearer.vector, nearer.point.information) if nearer else (state.run.vector, None)
    allowed, goal = safe_moves(some, checked=False), Convergence.rough_decrement * some.n_obs / count
    objective = state.with_prior(some)
    run = newton.maximise(objective, start, basis, state.advance, Rounds.steps, goal, information, allowed=allowed)
    if not run.decrement < goal:
        return None
    point = objective.evaluate(run.vector, basis, "observed")
    sound = np.isfinite(point.loglik) and is_above(point.information, SUSPECT * some.n_obs)
    return run._replace(point=point) if sound else None


def _collinear(state: FitState, vector: np.ndarray, limit: float = Difficulty.singular) -> bool:
    return len(state.likelihood.layout.integrated) > 2 and least_eigenvalue(state.likelihood, vector) < limit


def _grid_room(state: FitState, vector: np.ndarray) -> float:
    """`room_to_align`, but without limit on a shared grid, which checks itself."""
    return np.inf if state.likelihood.plan.shared else room_to_align(state.likelihood, vector)


def _lost_room(state: FitState) -> bool:
    """An aligned grid's error grows fast as factors become collinear, even within a small move."""
    room = _grid_room(state, state.run.vector)
    return room < Rounds.room_to_watch and room < Rounds.room_kept * _grid_room(state, state.checked_at)


def _runs_away(state: FitState) -> bool:
    """Quasi-Monte Carlo, or a dense grid, can stay accurate enough to chase an infinite loading for long."""
    chasing = (plans.is_qmc(state.likelihood) or plans.is_dense(state.likelihood)) and not state.run.converged
    return chasing and max_discrimination(state.likelihood, state.run.vector) > Difficulty.runaway


def _loses_scale(state: FitState) -> bool:
    run = state.run
    return not run.converged and np.isfinite(run.loglik) and bool(losing_their_scale(state.likelihood, run.vector))


def _flat(state: FitState) -> np.ndarray:
    basis = state.geometry.basis
    return invert(state.objective, state.run.vector, basis, state.run.point, np.eye(basis.shape[1])).flat


def _inspected(state: FitState, vector: np.ndarray) -> FitState:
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
