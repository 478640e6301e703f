"""The stages after a maximum is reached: priors, boundaries, constraints, signs and the last checks."""

import numpy as np

from mnlfa_lang.compiler.tuning import Difficulty
from mnlfa_lang.engine.quadrature import accuracy, plans
from mnlfa_lang.engine.quadrature.difficulty import max_discrimination
from mnlfa_lang.errors import ModelError, listing
from mnlfa_lang.estimation.boundaries import leave_false_boundary
from mnlfa_lang.estimation.diagnostics.weak_directions import error_in_weak_directions
from mnlfa_lang.estimation.optimizers import constrained
from mnlfa_lang.estimation.optimizers.newton import Run
from mnlfa_lang.estimation.priors.model_prior import ROUNDINGS, ModelPrior
from mnlfa_lang.estimation.priors.objective import log_density
from mnlfa_lang.estimation.signs import turned_round, with_conventional_signs
from mnlfa_lang.estimation.stages.state import FitState, by_newton, counted, grid_room, inspected, is_collinear, refined
from mnlfa_lang.estimation.tuning import Convergence, Flatness, Rounds


def turn_to_priors(state: FitState) -> FitState:
    """The likelihood is the same with a factor turned round, and the start knows nothing of a prior's side."""
    model = state.likelihood.model
    for factor in model.factors if state.prior and np.isfinite(state.run.loglik) else ():
        turned = turned_round(state.likelihood.parameters, vector := state.run.vector, factor, model.groups)
        preferred = state.prior and log_density(state.prior, turned) > log_density(state.prior, vector)
        if preferred and state.objective.loglik(turned) > state.objective.loglik(vector) + Convergence.turning_gain:
            state = by_newton(state, turned)
    return state


def sharpen_priors(state: FitState) -> FitState:
    """A Laplace prior's peak starts rounded. A sampler's start can stay so."""
    if not (state.prior and "laplace" in state.prior.families) or state.likelihood.model.options.sampled:
        return state
    units = state.prior.units
    for rounding in ROUNDINGS[1:] if np.isfinite(state.run.loglik) else ():
        state = by_newton(state._replace(prior=ModelPrior(units, rounding)), state.run.vector)
    return state


def leave_boundaries(state: FitState) -> FitState:
    """An integral that has not converged has other troubles, which a restart would only meet again."""
    if not (np.isfinite(state.run.loglik) and (state.run.converged or state.likelihood.closed_form)):
        return state
    states = [state]  # a restart that is turned down still counts its steps

    def restart(vector: np.ndarray) -> Run:
        states.append(by_newton(states[-1], vector))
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
    state, changed = refined(state, run.vector, searching=False)
    if not changed:
        return state
    return by_newton(state, run.vector, Rounds.steps, information=run.point.information, ridge=run.ridge)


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
            state = inspected(counted(state, "SQP", steps), vector)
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
        return by_newton(state, flipped)
    return inspected(state, flipped)


def check_gradient(state: FitState) -> FitState:
    """Nodes can integrate the likelihood well and its gradient badly: near collinearity, or for a steep item."""
    likelihood, run = state.likelihood, state.run
    if not (run.converged and state.accurate) or plans.is_qmc(likelihood) or state.binding(run.vector).which.size:
        return state
    steep = plans.is_deep(likelihood) and max_discrimination(likelihood, run.vector) > Difficulty.steep
    cramped = grid_room(state, run.vector) < Difficulty.unguarded
    if steep or cramped or is_collinear(state, run.vector, Difficulty.nearly_singular):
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
        nearer = inspected(state, run.vector + state.geometry.basis @ run.step)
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
        state = by_newton(state, run.vector, Rounds.steps, information=run.point.information, ridge=run.ridge)
    return state
