"""The driver: find the maximum, make sure of it, and describe it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mnlfa_lang.compiler import accuracy
from mnlfa_lang.compiler.build import Problem, feasible_start
from mnlfa_lang.compiler.likelihood import Evaluation, Likelihood
from mnlfa_lang.errors import Diagnosis, ModelError, listing
from mnlfa_lang.estimation import constrained, first_order, newton
from mnlfa_lang.estimation.diagnosis import Extremes, diagnose, split_flat
from mnlfa_lang.estimation.gauge import with_conventional_signs
from mnlfa_lang.estimation.geometry import Geometry, geometry
from mnlfa_lang.estimation.information import invert, sandwich, score_covariance
from mnlfa_lang.estimation.newton import Quadratic, Run
from mnlfa_lang.estimation.solution import Solution
from mnlfa_lang.ir.identification import check_identification
from mnlfa_lang.progress import Advance, progress

WITHIN_REACH = 1.0  # Newton steps finish another optimiser's work only from within one standard error


class Fitted(NamedTuple):
    """A solution, with the likelihood on its final nodes and what a neighbouring fit can start from."""

    solution: Solution
    likelihood: Likelihood
    units: dict[str, float]
    basis: np.ndarray
    plain_root: np.ndarray | None  # of the inverse information, even where the standard errors are robust


def solve(problem: Problem, optimizer: Any = None) -> Fitted:
    """`optimizer` is an optax one; otherwise the model's options choose."""
    with progress("Fitting") as advance:
        search = _Search(problem, advance)
        search.maximise(optimizer or problem.likelihood.model.options.optimizer)
        return search.describe()


class _Search:
    def __init__(self, problem: Problem, advance: Advance) -> None:
        self.problem, self.advance, self.likelihood = problem, advance, problem.likelihood
        self.limit = problem.likelihood.model.options.max_iterations
        self.iterations, self.methods = 0, []  # type: ignore[var-annotated]
        self.accuracy: accuracy.Accuracy | None = None
        self.geometry = self._geometry(problem.start)
        self.run: Run

    def _geometry(self, vector: np.ndarray) -> Geometry:
        return geometry(self.likelihood, vector, self.problem.units)

    def _count(self, method: str, steps: int) -> None:
        self.iterations += steps
        self.methods += [method] * (method not in self.methods)

    def _steps_left(self, default: int) -> int:
        return default if self.limit is None else max(self.limit - self.iterations, 0)

    def _newton(self, vector: np.ndarray, likelihood: Likelihood | None = None, **options: Any) -> Run:
        steps = self._steps_left(newton.MAX_ITERATIONS // (4 if options.get("roughly") else 1))
        run = newton.maximise(
            likelihood or self.likelihood, vector, self.geometry.basis, self.advance, steps, **options
        )
        if not np.isfinite(run.point.loglik) and not self.methods:
            self._count("Newton", 0)
            start = feasible_start(self.problem._replace(start=vector))
            self.geometry = self._geometry(start)
            return self._newton(start, likelihood, **options)
        self._count("Newton", run.iterations)
        return run

    def _refine(self, vector: np.ndarray) -> bool:
        """Whether the nodes changed."""
        before, self.accuracy = self.likelihood, accuracy.refine(self.likelihood, vector)
        self.likelihood = self.accuracy.likelihood
        if self.likelihood.structure != before.structure:
            self.geometry = self._geometry(vector)
        return self.likelihood.structure != before.structure or self.likelihood.nodes != before.nodes

    def maximise(self, optimizer: Any) -> None:
        vector, parameters = self.problem.start, self.likelihood.parameters
        if not self.geometry.basis.size:
            vector = feasible_start(self.problem)
            self._refine(vector)
            self.run = self._inspect(vector)
            return
        if optimizer != "newton":
            self._with_optax(feasible_start(self.problem), optimizer)
        else:
            self._with_newton(vector)
            if not self.run.converged and self.limit is None and not self._is_flat():
                self._with_optax(self.run.vector, "lbfgs", then_newton=True)
        self._leave_false_boundary()
        self._keep_constraints()
        flipped = with_conventional_signs(self.likelihood, self.run.vector, self.run.point.loglik)
        if flipped is not None and not len(constrained.binding(parameters, flipped, self.geometry.basis).broken):
            self.run = self._inspect(flipped)

    def _with_newton(self, vector: np.ndarray) -> None:
        information = None
        if not self.likelihood.structure.closed_form:
            rough = self._newton(vector, accuracy.with_rough_nodes(self.likelihood), roughly=0.5)
            basis, vector = self.geometry.basis, rough.vector
            self._refine(vector)
            information = rough.point.information if self.geometry.basis is basis else None
        self.run = self._newton(vector, information=information)
        moved = (
            np.linalg.norm(np.linalg.lstsq(self.geometry.basis, self.run.vector - vector)[0])
            if information is not None
            else 0
        )
        if (moved > 1 and self._refine(self.run.vector)) or self._reshaped():
            self.run = self._newton(self.run.vector)

    def _reshaped(self) -> bool:
        """A formula's entry can have no effect at the start and gain one on the way."""
        if not (self.likelihood.coefficients.formulas and self.geometry.aliased.size):
            return False
        self.geometry = self._geometry(self.run.vector)
        return True

    def _with_optax(self, vector: np.ndarray, optimizer: Any, then_newton: bool = False) -> None:
        budget = self._steps_left(newton.MAX_ITERATIONS if then_newton else first_order.MAX_STEPS)
        found, steps = first_order.optax_maximise(
            self.likelihood, vector, self.geometry.basis, optimizer, self.advance, budget
        )
        self._count("L-BFGS" if isinstance(optimizer, str) else "optax", steps)
        self.run = self._inspect(found)
        near = then_newton or self.run.decrement < WITHIN_REACH
        if self._refine(found) or (near and not self.run.converged):
            self.run = self._newton(found, information=self.run.point.information) if near else self._inspect(found)

    def _is_flat(self) -> bool:
        """On a ridge no other optimiser would do better."""
        if not np.isfinite(self.run.point.loglik):
            return True
        basis = self.geometry.basis
        return bool(invert(self.likelihood, self.run.vector, basis, self.run.point, np.eye(basis.shape[1])).flat.size)

    def _leave_false_boundary(self) -> None:
        """On the log scale a variance near 0 has no gradient even where a larger one would fit better."""
        parameters, vector = self.likelihood.parameters, self.run.vector
        for entry in np.flatnonzero(parameters.is_log):
            slot = parameters.rows[parameters.first_rows[entry]].slot
            small = np.log(1e-3 * self.problem.units[slot.target] ** 2) if slot else -np.inf
            if vector[entry] < small - 5:
                trial = np.where(np.arange(len(vector)) == entry, small, vector)
                if self.likelihood.evaluate(trial, np.zeros((len(vector), 0))).loglik > self.run.point.loglik + 1e-4:
                    self.run = self._newton(trial)
                    vector = self.run.vector

    def _keep_constraints(self) -> None:
        parameters = self.likelihood.parameters
        if not len(constrained.binding(parameters, self.run.vector, self.geometry.basis).which):
            return
        # The free maximum is the nearer start, unless it has run off along what only the constraints identify.
        best = None
        for vector in (self.run.vector, self.run.vector, self.problem.start)[not self.run.converged :]:
            vector = best.vector if best and vector is self.run.vector else vector
            found, steps = constrained.constrained_maximise(
                self.likelihood, vector, self.geometry.basis, self.advance, self._steps_left(500)
            )
            self._count("SQP", steps)
            best = self._inspect(found)
            if best.converged:
                break
        assert best
        if (
            len(broken := constrained.binding(parameters, best.vector, self.geometry.basis).broken)
            and self.limit is None
        ):
            texts = listing(parameters.constraints[at].text for at in broken)
            remedy = "Check that the constraints, bounds and fixed values can all hold, or give starting values."
            raise ModelError(f"found no values that satisfy {texts}", remedy, parameters.constraints[broken[0]].span)
        self.run = best

    def _inspect(self, vector: np.ndarray) -> Run:
        """The convergence test at a point: the exact information, along whatever the constraints leave free."""
        likelihood, basis = self.likelihood, self.geometry.basis
        point = likelihood.evaluate(vector, basis, "observed" if basis.size else "none")
        if not np.isfinite(point.loglik):
            return Run(vector, point, 0, False, np.inf, np.zeros(basis.shape[1]))
        held = constrained.binding(likelihood.parameters, vector, basis)
        model = Quadratic(
            point.gradient @ held.tangent,
            held.tangent.T @ point.information @ held.tangent,
            max(likelihood.sample.n_obs, 100),
        )
        pulls = np.linalg.lstsq(held.normals.T, point.gradient)[0] if len(held.which) else np.zeros(0)
        pulled_inside = (pulls > 0.1)[~constrained.equalities(likelihood.parameters)[held.which]].any()
        goal = 1e-5 if len(held.which) else newton.tolerance(likelihood)
        converged = model.decrement < goal and not (model.saddle or pulled_inside or len(held.broken))
        return Run(vector, point, 0, converged, model.decrement, held.tangent @ model.step(1.0) * (not len(held.which)))

    def describe(self) -> Fitted:
        likelihood, run, basis = self.likelihood, self.run, self.geometry.basis
        model, sample = likelihood.model, likelihood.sample
        if not np.isfinite(run.point.loglik):
            raise ModelError("the likelihood's derivatives are not finite", "Check the fixed and starting values.")
        last_step = run.converged and np.linalg.norm(run.step) < 0.01
        vector = run.vector + basis @ run.step if last_step else run.vector
        held = constrained.binding(likelihood.parameters, vector, basis)
        point: Evaluation = run.point
        inverse = invert(likelihood, vector, basis, point, held.tangent)
        extremes = Extremes(likelihood, vector, self.problem.units)
        flat, edges = split_flat(inverse.flat, self.geometry, extremes)
        converged = run.converged and inverse.root is not None
        plain_root = basis @ inverse.root if converged and inverse.root is not None else None
        root, trace = plain_root, None
        if root is not None and model.options.robust:
            meat = score_covariance(likelihood, vector, root)
            root, trace = sandwich(root, meat), float(np.trace(meat))
        solution = Solution(
            model=model,
            vector=vector,
            loglik=point.loglik + run.decrement / 2 * last_step,
            converged=bool(converged),
            iterations=self.iterations,
            optimizer=", then ".join(self.methods),
            n_obs=sample.n_obs,
            n_parameters=len(vector) - held.n_equalities,
            root=root,
            flat=np.hstack([basis @ flat, self.geometry.aliased]),
            edges=basis @ edges,
            robust_trace=trace,
            integration=accuracy.describe(likelihood),
            integration_error=self.accuracy.error if self.accuracy else 0.0,
        )
        found = diagnose(solution, likelihood, extremes, check_identification(model), self.geometry.aliased)
        solution = replace(solution, diagnoses=(*found, *self._cautions(solution, held)))
        return Fitted(solution, likelihood, self.problem.units, basis, plain_root)

    def _cautions(self, solution: Solution, held: constrained.Binding) -> list[Diagnosis]:
        likelihood, found = self.likelihood, []
        if not solution.converged:
            cause = f"the optimiser stopped after {self.iterations} steps without reaching a maximum"
            remedy = "Raise `@max_iterations`." if self.limit else "Simplify the model, or give starting values."
            if likelihood.structure.quadrature and not self.limit:
                remedy += (
                    " Thresholds may be crossing, or three or more correlations may need `@correlations positive`."
                )
            found.append(Diagnosis("not converged", cause, remedy))
        if self.accuracy and not self.accuracy.reached:
            cause = f"the log-likelihood may be off by {self.accuracy.error:.2g} with this integration"
            remedy = "Raise `@nodes`, or look for an item with a very large loading."
            found.append(Diagnosis("inaccurate", cause, remedy, untrustworthy=not likelihood.model.options.nodes))
        if bounds := [c for at in held.which if not (c := likelihood.parameters.constraints[at]).equality]:
            cause = f"the estimates rest against {listing(bound.text for bound in bounds)}"
            remedy = "Standard errors treat it as an equality; tests do not allow for it."
            found.append(Diagnosis("at a boundary", cause, remedy, span=bounds[0].span, untrustworthy=False))
        sample = likelihood.sample
        if solution.n_parameters > sample.n_obs:
            cause = f"there are more parameters ({solution.n_parameters}) than rows ({sample.n_obs})"
            found.append(Diagnosis("too few rows", cause, "Simplify the model: its errors and tests do not hold."))
        if sample.clusters is not None and (count := sample.clusters.max() + 1) <= solution.n_parameters:
            cause = f"there are {count} clusters for {solution.n_parameters} parameters"
            remedy = "Standard errors are too small with few clusters, and joint tests may not exist."
            found.append(Diagnosis("few clusters", cause, remedy, untrustworthy=bool(count < 10)))
        return found
