"""The driver: find the maximum, then describe it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mnlfa_lang.compiler.parameters import Z_OF_ONE
from mnlfa_lang.engine.contraction import product
from mnlfa_lang.engine.factory import likelihood_of
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.quadrature import plans
from mnlfa_lang.errors import Diagnosis, DiagnosisKind, ModelError, listing
from mnlfa_lang.estimation.covariance import sandwich, score_covariance
from mnlfa_lang.estimation.diagnostics.cautions import cautions
from mnlfa_lang.estimation.diagnostics.diagnosis import Extremes, diagnose, split_flat
from mnlfa_lang.estimation.diagnostics.weak_factors import weak_factors
from mnlfa_lang.estimation.information import invert
from mnlfa_lang.estimation.markers import doubtful, find_markers, weak_markers
from mnlfa_lang.estimation.nested.scale import nearly_stable
from mnlfa_lang.estimation.optimizers.constrained import slopes
from mnlfa_lang.estimation.origin import Recentring, far_means
from mnlfa_lang.estimation.priors.objective import log_density
from mnlfa_lang.estimation.problem import Problem, build
from mnlfa_lang.estimation.solution import Solution
from mnlfa_lang.estimation.stages.sequence import maximise
from mnlfa_lang.estimation.stages.state import FitState
from mnlfa_lang.estimation.tuning import Edges
from mnlfa_lang.ir.identification import check_identification
from mnlfa_lang.ir.model import Slot
from mnlfa_lang.progress import Advance, progress


class Fitted(NamedTuple):
    """A solution, with the likelihood on its final nodes and what a neighbouring fit can start from."""

    solution: Solution
    likelihood: Likelihood
    units: dict[str, float]
    basis: np.ndarray
    plain_root: np.ndarray | None  # of the inverse information, even where the standard errors are robust


def solve(problem: Problem, optimizer: Any = None) -> Fitted:
    """`optimizer` is an optax one; otherwise the model's options choose."""
    optimizer = optimizer or problem.likelihood.model.options.optimizer
    with progress("Fitting") as advance:
        likelihood = problem.likelihood
        means, markers = far_means(likelihood), find_markers(likelihood.model)
        # A coarse grid's error weighs more on a factor's variance than on its loadings.
        freed = markers if plans.is_deep(likelihood) else doubtful(problem, markers, means)
        fitted = _solve_recentred(problem, Recentring(likelihood.parameters, means, freed), optimizer, advance)
        if freed and (stable := freed.keys() & nearly_stable(fitted.likelihood, fitted.solution.vector)):
            kept = Recentring(likelihood.parameters, means, {f: each for f, each in freed.items() if f not in stable})
            return _better(_solve_recentred(problem, kept, optimizer, advance), fitted)
        if freed != markers and optimizer == "newton" and _worth_another_start(fitted):
            with suppress(ModelError):  # the first fit has its own diagnosis
                recentring = Recentring(likelihood.parameters, means, markers)
                return _better(fitted, _solve_recentred(problem, recentring, optimizer, advance))
        return fitted


def solve_from(fitted: Fitted, start: np.ndarray) -> Fitted:
    """The same model again, from exactly this vector."""
    with progress("Fitting") as advance:
        return _solve(Problem(fitted.likelihood, start, fitted.units), "newton", advance)


def _worth_another_start(fitted: Fitted) -> bool:
    """Whether it ended as it would if a marker's sign were wrong, or with a factor that has several maxima."""
    model, kinds = fitted.solution.model, {each.kind for each in fitted.solution.diagnoses}
    ended_badly = kinds & {DiagnosisKind.NOT_CONVERGED, DiagnosisKind.NOT_IDENTIFIED, DiagnosisKind.AT_A_BOUNDARY}
    if model.nesting and ended_badly == {DiagnosisKind.AT_A_BOUNDARY} and _only_a_level_is_empty(fitted):
        return False
    explained = kinds & {DiagnosisKind.IMPROPER, DiagnosisKind.INACCURATE} or model.options.max_iterations is not None
    in_doubt = ended_badly or weak_factors(fitted.likelihood, fitted.solution.vector, fitted.units)
    return bool(in_doubt) and not explained and not check_identification(model)


def _only_a_level_is_empty(fitted: Fitted) -> bool:
    """Whether every boundary is that of a variable with random effects, and leaves a factor some of its variance.

    A marker of the wrong sign would leave it none. And a variance of 0 within units cannot be made the scale.
    """
    model = fitted.solution.model
    edges = Extremes(fitted.likelihood, fitted.solution.vector, fitted.units).edges
    parts = {link.sources[0] for link in model.links}
    for names in (model.with_effects(factor) for factor in model.constructs):
        if not all(Slot("variance", name) in edges for name in names):
            parts |= names if len(names) > 1 else set()
        elif len(names) > 1:
            return False
    return all(parts.issuperset(slot.variables) for slot in edges)


def _better(first: Fitted, second: Fitted) -> Fitted:
    """The higher, or if the integration cannot tell them apart, the first unless only the second can be trusted."""
    one, other = first.solution, second.solution
    slack = 1e-4 + one.integration_error + other.integration_error
    gain = other.loglik + other.log_prior - one.loglik - one.log_prior
    if abs(gain) > slack:
        return second if gain > 0 else first
    return second if other.trustworthy and not one.trustworthy else first


def _solve(problem: Problem, optimizer: Any, advance: Advance) -> Fitted:
    return _describe(maximise(problem, optimizer, advance))


def _solve_recentred(problem: Problem, recentring: Recentring, optimizer: Any, advance: Advance) -> Fitted:
    if not ((recentring.names or recentring.markers) and problem.likelihood.parameters.size):
        return _solve(problem, optimizer, advance)
    model, sample = problem.likelihood.model, problem.likelihood.sample
    centred = _solve(build(recentring.model, sample), optimizer, advance)
    found, likelihood = centred.solution, likelihood_of(model, sample, centred.likelihood.plan)
    stretches = recentring.stretches(found.vector)
    remedy = f"Centre the covariates in {listing(recentring.names)}, as in center(age)."
    if not all(1 / Edges.stretch < stretch < Edges.stretch for stretch in stretches.values()):
        if flaw := next((each for each in found.diagnoses if each.kind == DiagnosisKind.NOT_IDENTIFIED), None):
            raise ModelError(flaw.cause, flaw.remedy, flaw.span)
        raise ModelError("the loadings at the baseline, where every term is 0, are beyond the range of numbers", remedy)
    stretches |= {link.sources[0]: stretches[link.target] for link in model.links if link.target in stretches}
    units = {name: unit * stretches.get(name, 1.0) for name, unit in centred.units.items()}

    def restored(directions: np.ndarray) -> np.ndarray:
        return slopes(recentring.restore, found.vector, directions)[1]

    vector = recentring.restore(found.vector[:, None])[:, 0]
    loglik = likelihood.loglik(vector)
    # Exact if the likelihood is the same here and at a point nearby; a constraint or a prior could tell the two apart.
    nearby = found.vector + centred.basis @ np.cos(np.arange(centred.basis.shape[1])) / 50
    here = [loglik, likelihood.loglik(recentring.restore(nearby[:, None])[:, 0])]
    there = [found.loglik, centred.likelihood.loglik(nearby)]
    slack = 1e-4 + found.integration_error / 10  # the last step's gain was taken on trust
    if np.allclose(here, there, rtol=1e-9, atol=slack) and not (likelihood.parameters.constraints or model.has_priors):
        root, plain_root = (None if each is None else restored(each) for each in (found.root, centred.plain_root))
        structural = [each for each in check_identification(model) if each not in found.diagnoses]
        diagnoses = (*structural, *found.diagnoses, *weak_markers(found, recentring.markers), *recentring.doubts(found))
        flat, edges = restored(found.flat), restored(found.edges)
        solution = replace(found, model=model, vector=vector, root=root, flat=flat, edges=edges, diagnoses=diagnoses)
        return Fitted(solution, likelihood, units, restored(centred.basis), plain_root)

    nearer = loglik > likelihood.loglik(problem.start)
    fitted = _solve(Problem(likelihood, vector, units) if nearer else problem, optimizer, advance)
    if fitted.solution.trustworthy or not recentring.names:
        return fitted
    far = Diagnosis(DiagnosisKind.FAR_BASELINE, "the baseline, where every term is 0, is far from the data", remedy)
    return fitted._replace(solution=replace(fitted.solution, diagnoses=(*fitted.solution.diagnoses, far)))


def _describe(state: FitState) -> Fitted:
    likelihood, run, shape, units = state.likelihood, state.run, state.geometry, state.problem.units
    model, basis = likelihood.model, shape.basis
    if not np.isfinite(run.point.loglik):
        raise ModelError("the likelihood's derivatives are not finite", "Check the fixed and starting values.")
    last_step = run.converged and np.linalg.norm(run.step) < 0.01
    vector = run.vector + basis @ run.step if last_step else run.vector
    vector = _short_of_one(likelihood, vector)
    held = state.binding(vector)
    point, log_prior, of_prior = run.point, 0.0, None
    if state.prior:
        log_prior = log_density(state.prior, vector)
        rounded = state.prior.evaluate(run.vector, basis, "observed").information
        state = state._replace(prior=(prior := state.prior.for_errors()))
        of_prior = prior.evaluate(run.vector, basis, "observed").information
        point = point._replace(information=point.information - rounded + of_prior)
    inverse = invert(state.objective, vector, basis, point, held.tangent)
    extremes = Extremes(likelihood, vector, units)
    flat, edges = split_flat(inverse.flat, shape, extremes)
    plain_root = product(basis, inverse.root) if run.converged and inverse.root is not None else None
    root, trace = plain_root, None
    if root is not None and model.options.robust:
        meat = score_covariance(likelihood, run.vector, root) if root.size else root.T @ root
        if of_prior is not None and inverse.root is not None:  # or what only a prior holds would seem to be known
            meat = meat + inverse.root.T @ of_prior @ inverse.root
        root, trace = sandwich(root, meat), float(np.trace(meat))
    solution = Solution(
        model=model,
        vector=vector,
        loglik=float(run.point.loglik + (run.decrement / 2 if last_step else 0) - log_prior),
        log_prior=log_prior,
        converged=plain_root is not None,
        iterations=state.iterations,
        optimizer=", then ".join(state.methods),
        n_obs=likelihood.sample.n_obs,
        n_parameters=len(vector) - held.n_equalities,
        root=root,
        flat=np.hstack([basis @ flat, shape.aliased]),
        edges=basis @ edges,
        robust_trace=trace,
        integration=plans.describe(likelihood),
        integration_error=state.error,
        design_df=likelihood.sample.design_df,
        compiled=likelihood.parameters,
    )
    found = diagnose(solution, likelihood, extremes, check_identification(model), shape.aliased)
    solution = replace(solution, diagnoses=(*found, *cautions(state, solution, held)))
    return Fitted(solution, likelihood, units, basis, plain_root)


def _short_of_one(likelihood: Likelihood, vector: np.ndarray) -> np.ndarray:
    """A correlation that rounds to 1 would seem to be known exactly."""
    parameters = likelihood.parameters
    moderated = {row.slot for row in parameters.rows if row.term}
    plain = np.array([parameters.rows[at].slot not in moderated for at in parameters.first_rows], bool)
    return np.where(parameters.is_z & plain, np.clip(vector, -Z_OF_ONE, Z_OF_ONE), vector)
