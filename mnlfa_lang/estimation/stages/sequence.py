"""Which stages a fit takes, and in what order."""

import functools
from collections.abc import Callable
from typing import Any

from mnlfa_lang.estimation.geometry import geometry
from mnlfa_lang.estimation.optimizers.newton import Run
from mnlfa_lang.estimation.priors.model_prior import ModelPrior
from mnlfa_lang.estimation.problem import Problem
from mnlfa_lang.estimation.stages.climbing import (
    climb_by_optax,
    climb_closed_form,
    climb_integral,
    evaluate_fixed_model,
    fall_back_on_lbfgs,
    free_formulas,
    refine_between_rounds,
    sharpen_integral,
    update_ridge,
)
from mnlfa_lang.estimation.stages.closing import (
    add_points,
    check_gradient,
    check_information,
    keep_constraints,
    leave_boundaries,
    orient_factors,
    settle,
    sharpen_priors,
    turn_to_priors,
)
from mnlfa_lang.estimation.stages.state import (
    FitState,
)
from mnlfa_lang.progress import Advance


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
