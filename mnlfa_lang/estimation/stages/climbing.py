"""The stages that reach a maximum, and the rescues of a run that stopped short."""

import numpy as np

from mnlfa_lang.compiler.tuning import Difficulty
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.quadrature import accuracy, plans
from mnlfa_lang.engine.quadrature.difficulty import max_discrimination, safe_moves
from mnlfa_lang.engine.runtime.devices import meanwhile
from mnlfa_lang.estimation.information import SUSPECT, invert
from mnlfa_lang.estimation.nested.scale import losing_their_scale
from mnlfa_lang.estimation.optimizers import newton
from mnlfa_lang.estimation.optimizers.definite import is_above
from mnlfa_lang.estimation.optimizers.newton import Run
from mnlfa_lang.estimation.problem import feasible_start
from mnlfa_lang.estimation.stages.state import (
    FitState,
    by_newton,
    by_optax,
    grid_room,
    inspected,
    is_collinear,
    refined,
    rescaled,
)
from mnlfa_lang.estimation.tuning import Convergence, Flatness, Rounds


def evaluate_fixed_model(state: FitState) -> FitState:
    start = feasible_start(state.problem)
    return inspected(refined(state, start, searching=False)[0], start)


def climb_by_optax(state: FitState) -> FitState:
    start = feasible_start(state.problem)
    state = by_optax(rescaled(state, start), start, state.optimizer, Convergence.optax_steps)
    within_reach = not state.run.converged and state.run.decrement < Convergence.within_reach
    return by_newton(state, state.run.vector) if within_reach else state


def climb_closed_form(state: FitState) -> FitState:
    model = state.likelihood.model
    with meanwhile(state.likelihood.compile_ahead if model.options.robust or model.nesting else None):
        if on_some := _on_subsample(state, state.likelihood):
            return by_newton(state, on_some.vector, information=on_some.point.information)
        return by_newton(state, state.run.vector)


def climb_integral(state: FitState) -> FitState:
    """Rough steps on fewer rows or nodes, the first check of the plan where they end, and one round from there."""
    likelihood, first, known = state.likelihood, state.run.vector, None
    with meanwhile(None if likelihood.plan.shared else likelihood.compile_ahead):
        if not (rough := _on_subsample(state, likelihood)):
            coarse = plans.with_rough_nodes(likelihood, first)
            state = by_newton(state, first, Rounds.steps, coarse, roughly=Convergence.rough_decrement)
            rough, same = state.run, coarse.plan._replace(shared=None) == state.likelihood.plan._replace(shared=None)
            known = rough.point if same else None
    # A run that ends at nearly collinear factors may have followed its grid's error there.
    trusted = not is_collinear(state, rough.vector, 3 * Difficulty.nearly_singular)
    state, changed = refined(state, rough.vector if trusted else first)
    if trusted and changed:
        trusted = state.objective.loglik(rough.vector) >= state.objective.loglik(first)
    state = state._replace(checked_at=rough.vector if trusted else first)
    if trusted and state.likelihood.structure == likelihood.structure and np.isfinite(rough.loglik):
        carried = {"information": rough.point.information, "ridge": rough.ridge, "known": None if changed else known}
        return by_newton(state, rough.vector, Rounds.steps, None, **carried)
    return by_newton(state, state.checked_at, Rounds.steps)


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
        strayed = not (state.rounds or run.converged) and is_collinear(state, run.vector, Difficulty.nearly_singular)
        reached = (run.vector + start) / 2 if strayed else run.vector
        likelihood = state.likelihood if run.converged else plans.with_usual_points(state.likelihood)
        has_more_points = likelihood.plan != state.likelihood.plan
        state, changed = refined(state._replace(likelihood=likelihood), reached)
        changed |= has_more_points
        if changed:  # a grid that was too coarse can have led the optimiser to its own error
            start = max(reached, start, key=state.objective.loglik)
        elif run.converged or (state.rounds and run.iterations < Rounds.steps) or not state.accurate:
            return state
        else:
            start = run.vector
        state = by_newton(state._replace(rounds=state.rounds + 1, checked_at=start), start, Rounds.steps)
    state, changed = refined(state, state.run.vector)
    return inspected(state, state.run.vector) if changed else state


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
    state = rescaled(refined(state, run.vector)[0], run.vector) if switched else state
    return refine_between_rounds(by_newton(state, run.vector, Rounds.steps, ridge=None if switched else run.ridge))


def update_ridge(state: FitState) -> FitState:
    """What was flat at the start need not be now, and the other way round."""
    run = state.run
    in_doubt = run.ridge.size or not (run.converged or is_collinear(state, run.vector))
    in_doubt = in_doubt and not _loses_scale(state)
    if in_doubt and np.isfinite(run.loglik) and (flat := _flat(state)).shape != run.ridge.shape:
        return by_newton(state, run.vector, ridge=flat)
    return state


def free_formulas(state: FitState) -> FitState:
    """A formula's entry can have no effect at the start and gain one on the way."""
    if state.likelihood.coefficients.formulas and state.geometry.aliased.size:
        return by_newton(rescaled(state, state.run.vector), state.run.vector)
    return state


def fall_back_on_lbfgs(state: FitState) -> FitState:
    """Only where nothing else explains why Newton's method stopped short."""
    run = state.run
    if run.converged or state.limit is not None or not state.accurate or state.likelihood.parameters.constraints:
        return state
    if not np.isfinite(run.loglik) or is_collinear(state, run.vector) or _runs_away(state) or _flat(state).size:
        return state
    state = by_optax(state, run.vector, "lbfgs", Convergence.fallback_steps)
    return state if state.run.converged else by_newton(state, state.run.vector)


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


def _lost_room(state: FitState) -> bool:
    """An aligned grid's error grows fast as factors become collinear, even within a small move."""
    room = grid_room(state, state.run.vector)
    return room < Rounds.room_to_watch and room < Rounds.room_kept * grid_room(state, state.checked_at)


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
