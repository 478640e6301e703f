"""The search for the maximum: which optimiser runs when, on which nodes, and the test that it has arrived."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from mnlfa_lang.compiler import accuracy
from mnlfa_lang.compiler.build import Problem, feasible_start
from mnlfa_lang.compiler.kernel import HESSIAN
from mnlfa_lang.compiler.likelihood import Likelihood
from mnlfa_lang.compiler.steepness import NEARLY_SINGULAR, SINGULAR, least_spread, safe_moves, steepest
from mnlfa_lang.errors import ModelError, listing
from mnlfa_lang.estimation import constrained, first_order, newton
from mnlfa_lang.estimation.boundaries import leave_false_boundary
from mnlfa_lang.estimation.geometry import geometry
from mnlfa_lang.estimation.information import SUSPECT, invert
from mnlfa_lang.estimation.newton import Quadratic, Run
from mnlfa_lang.estimation.signs import with_conventional_signs
from mnlfa_lang.progress import Advance

WITHIN_REACH = 1.0  # Newton steps finish another optimiser's work only from within one standard error
ROUGHLY = 0.5
STINT = 35  # Newton steps between checks of the nodes
SUBSAMPLE_SHARE, MIN_SUBSAMPLE = 12, 5000
MAX_STINTS = 6
NEARLY_FLAT, CURVED = 0.1, 1e-6  # information, in the internal units
FALLBACK_STEPS = 50
MAX_CONSTRAINED_STEPS = 500


_warmed: set[object] = set()


@contextmanager
def _compiling_ahead(likelihood: Likelihood) -> Iterator[None]:
    """The first time, another thread compiles the information's kernel while the first steps are taken."""
    pool = ThreadPoolExecutor(max_workers=1)
    if not likelihood.shared_grid and (key := (likelihood.structure, likelihood.nodes)) not in _warmed:
        _warmed.add(key)
        pool.submit(likelihood.runner(likelihood.rows).compile, HESSIAN, len(likelihood.rows.responses))
    yield
    pool.shutdown()  # not on Ctrl-C, which must not wait for the compiler


class Search:
    """After `maximise`, `run` is the last point, in the directions of `geometry` and on the nodes of `likelihood`."""

    def __init__(self, problem: Problem, advance: Advance) -> None:
        self.problem, self.advance, self.likelihood = problem, advance, problem.likelihood
        self.limit = problem.likelihood.model.options.max_iterations
        self.iterations = self.stints = 0
        self.methods: list[str] = []
        self.accuracy = accuracy.Accuracy(problem.likelihood, 0.0, True)
        self.geometry = geometry(self.likelihood, problem.start, problem.units)
        self.run: Run

    def maximise(self, optimizer: Any) -> None:
        if not self.geometry.basis.size:
            start = feasible_start(self.problem)
            self._refine(start)
            self.run = self._inspect(start)
            return
        if optimizer != "newton":
            self._with_optax(self._feasible(self.problem.start), optimizer)
        else:
            self._with_newton(self.problem.start)
            may_fall_back = self.limit is None and self.accuracy.reached and not self.likelihood.parameters.constraints
            if (
                not self.run.converged
                and may_fall_back
                and np.isfinite(self.run.point.loglik)
                and not (self._collinear(self.run) or self._runs_away())
                and not self._flat().size
            ):
                self._with_optax(self.run.vector, "lbfgs", then_newton=True)
        self._leave_false_boundary()
        self._keep_constraints()
        noise = 6 * self.accuracy.error * accuracy.is_qmc(self.likelihood)  # only those points are not symmetric
        flipped = with_conventional_signs(self.likelihood, self.run.vector, self.run.point.loglik, noise)
        if flipped is not None and not len(self.binding(flipped).broken):
            free = not self.likelihood.parameters.constraints
            self.run = self._newton(flipped) if noise and self.run.converged and free else self._inspect(flipped)
        self._doubt_the_gradient()

    def binding(self, vector: np.ndarray) -> constrained.Binding:
        return constrained.binding(self.likelihood.parameters, vector, self.geometry.basis)

    def _reshape(self, vector: np.ndarray) -> None:
        self.geometry = geometry(self.likelihood, vector, self.problem.units)

    def _feasible(self, vector: np.ndarray) -> np.ndarray:
        self._reshape(start := feasible_start(self.problem._replace(start=vector)))
        return start

    def _count(self, method: str, steps: int) -> None:
        self.iterations += steps
        self.methods += [method] * (method not in self.methods)

    def _steps_left(self, default: int) -> int:
        return default if self.limit is None else max(self.limit - self.iterations, 0)

    def _newton(
        self, vector: np.ndarray, likelihood: Likelihood | None = None, stint: bool = False, **options: Any
    ) -> Run:
        target = likelihood or self.likelihood

        def attempt(start: np.ndarray) -> Run:
            steps = self._steps_left(STINT if stint or not self.accuracy.reached else newton.MAX_ITERATIONS)
            allowed = safe_moves(target, self.stints > 0)
            return newton.maximise(target, start, self.geometry.basis, self.advance, steps, allowed=allowed, **options)

        run = attempt(vector)
        if not np.isfinite(run.point.loglik) and not self.methods:
            run = attempt(vector := self._feasible(vector))
        if run.decrement > WITHIN_REACH and (plain := accuracy.in_place_of_divergent(target, run.vector)):
            target = self.likelihood = plain
            run = attempt(vector)
        self._count("Newton", run.iterations)
        return run

    def _refine(self, vector: np.ndarray) -> bool:
        """Whether the nodes changed."""
        before, self.accuracy = self.likelihood, accuracy.refine(self.likelihood, vector)
        self.likelihood = self.accuracy.likelihood
        if self.likelihood.structure != before.structure:
            self._reshape(vector)
        return self.likelihood.structure != before.structure or self.likelihood.nodes != before.nodes

    def _better(self, *vectors: np.ndarray) -> np.ndarray:
        """A grid that was too coarse can have led the optimiser to its own error."""
        return max(vectors, key=self.likelihood.loglik)

    def _with_newton(self, vector: np.ndarray) -> None:
        if self.likelihood.structure.closed_form:
            on_some = self._on_subsample(self.likelihood, vector)
            self.run = (
                self._newton(on_some.vector, information=on_some.point.information) if on_some else self._newton(vector)
            )
        else:
            with _compiling_ahead(self.likelihood):
                coarse = accuracy.with_rough_nodes(self.likelihood)
                on_some = self._on_subsample(self.likelihood, vector)
                rough = on_some or self._newton(vector, coarse, stint=True, roughly=ROUGHLY)
            # A run that ends at nearly collinear factors may have followed its grid's error there.
            shape, start = self.geometry, vector if self._collinear(rough, 3 * NEARLY_SINGULAR) else rough.vector
            if self._refine(start):
                start = self._better(start, vector)
            if self.geometry is shape and start is rough.vector and np.isfinite(rough.point.loglik):
                self.run = self._newton(start, stint=True, information=rough.point.information, ridge=rough.ridge)
            else:
                self.run = self._newton(start, stint=True)
            self._go_on(start)
            self._sharpen()
            if self.run.ridge.size or not (self.run.converged or self._collinear(self.run)):
                # What was flat at the start need not be now, and the other way round.
                flat = self._flat() if np.isfinite(self.run.point.loglik) else self.run.ridge
                if flat.shape != self.run.ridge.shape:
                    self.run = self._newton(self.run.vector, ridge=flat)
        if self.likelihood.coefficients.formulas and self.geometry.aliased.size:
            self._reshape(self.run.vector)  # a formula's entry can have no effect at the start and gain one on the way
            self.run = self._newton(self.run.vector)

    def _on_subsample(self, likelihood: Likelihood, vector: np.ndarray) -> Run | None:
        """With very many rows, the maximum and the information of a share of them. None if those are too few."""
        if (count := len(likelihood.rows.weights) // SUBSAMPLE_SHARE) < MIN_SUBSAMPLE:
            return None
        some, basis, n_obs = likelihood.subsample(count), self.geometry.basis, likelihood.sample.n_obs
        nearer = self._on_subsample(some, vector)
        start, information = (nearer.vector, nearer.point.information) if nearer else (vector, None)
        allowed, goal = safe_moves(some, False), ROUGHLY * n_obs / count
        run = newton.maximise(some, start, basis, self.advance, STINT, goal, information, allowed=allowed)
        if not run.decrement < goal:
            return None
        point = some.evaluate(run.vector, basis, "observed")
        sound = np.isfinite(point.loglik) and newton.is_above(point.information, SUSPECT * n_obs)
        return run._replace(point=point) if sound else None

    def _go_on(self, start: np.ndarray) -> None:
        """Check the nodes between stints: on too few, the optimiser chases their error."""
        for _ in range(MAX_STINTS):
            moved = np.linalg.norm(np.linalg.lstsq(self.geometry.basis, self.run.vector - start)[0])
            if self.run.converged and self.accuracy.reached and moved <= (0.3 if self.likelihood.nodes.fine else 1):
                return
            if self.stints > 2 and self._runs_away():
                break
            strayed = not (self.stints or self.run.converged) and self._collinear(self.run, NEARLY_SINGULAR)
            reached = (self.run.vector + start) / 2 if strayed else self.run.vector
            if self._refine(reached):
                start = self._better(reached, start)
            elif self.run.converged or (self.stints and self.run.iterations < STINT) or not self.accuracy.reached:
                return
            else:
                start = self.run.vector
            self.stints += 1
            self.run = self._newton(start, stint=True)
        if self._refine(self.run.vector):
            self.run = self._inspect(self.run.vector)

    def _sharpen(self) -> None:
        """Where a steep item leaves the likelihood nearly flat, an error that is allowed still bends it."""
        if self.run.converged and np.linalg.eigvalsh(self.run.point.information)[0] < NEARLY_FLAT:
            before, self.likelihood = self.likelihood, accuracy.sharpened(self.likelihood, self.run.vector)
            if self.likelihood.nodes != before.nodes:
                start, self.run = self.run.vector, self._newton(self.run.vector, stint=True, ridge=self.run.ridge)
                self._go_on(start)

    def _with_optax(self, vector: np.ndarray, optimizer: Any, then_newton: bool = False) -> None:
        budget = self._steps_left(FALLBACK_STEPS if then_newton else first_order.MAX_STEPS)
        found, steps = first_order.optax_maximise(
            self.likelihood, vector, self.geometry.basis, optimizer, self.advance, budget
        )
        self._count("L-BFGS" if isinstance(optimizer, str) else "optax", steps)
        self._refine(found)
        self.run = self._inspect(found)
        if not self.run.converged and (then_newton or self.run.decrement < WITHIN_REACH):
            self.run = self._newton(found)

    def _collinear(self, run: Run, limit: float = SINGULAR) -> bool:
        return len(self.likelihood.layout.integrated) > 2 and least_spread(self.likelihood, run.vector) < limit

    def _doubt_the_gradient(self) -> None:
        """Nodes can integrate the likelihood well and its gradient badly: near collinearity, or for a steep item."""
        likelihood, run = self.likelihood, self.run
        if (
            not (run.converged and self.accuracy.reached)
            or accuracy.is_qmc(likelihood)
            or self.binding(run.vector).which.size
        ):
            return
        steep = accuracy.is_deep(likelihood) and steepest(likelihood, run.vector) > accuracy.STEEP
        if steep or self._collinear(run, NEARLY_SINGULAR):
            sizes, axes = np.linalg.eigh(run.point.information)
            root = self.geometry.basis @ axes[:, sizes > CURVED] / np.sqrt(sizes[sizes > CURVED])
            if (left := accuracy.shortfall(likelihood, run.vector, root)) > accuracy.allowed_error(likelihood):
                self.accuracy = accuracy.Accuracy(likelihood, left, False)

    def _runs_away(self) -> bool:
        """Quasi-Monte Carlo never counts as inaccurate, so nothing else ends its chase after an infinite loading."""
        if self.run.converged or not accuracy.is_qmc(self.likelihood):
            return False
        return steepest(self.likelihood, self.run.vector) > accuracy.RUNAWAY

    def _flat(self) -> np.ndarray:
        basis = self.geometry.basis
        return invert(self.likelihood, self.run.vector, basis, self.run.point, np.eye(basis.shape[1])).flat

    def _leave_false_boundary(self) -> None:
        # An integral that has not converged has other troubles, which a restart would only meet again.
        if np.isfinite(self.run.loglik) and (self.run.converged or self.likelihood.structure.closed_form):
            start, units = self.problem.start, self.problem.units
            self.run = leave_false_boundary(self.likelihood, self.run, start, units, self._newton)

    def _keep_constraints(self) -> None:
        if not len(self.binding(self.run.vector).which):
            return
        # The free maximum is the nearer start, unless it has run off along what only the constraints identify.
        for vector in [self.run.vector] * self.run.converged + [self.problem.start]:
            for _ in range(2):  # a second run starts from fresh curvature
                steps = self._steps_left(MAX_CONSTRAINED_STEPS)
                vector, steps = constrained.constrained_maximise(
                    self.likelihood, vector, self.geometry.basis, self.advance, steps
                )
                self._count("SQP", steps)
                self.run = self._inspect(vector)
                if self.run.converged:
                    return
        if len((held := self.binding(self.run.vector)).broken) and self.limit is None:
            failing = [self.likelihood.parameters.constraints[at] for at in held.which]
            remedy = "Check that the constraints, bounds and fixed values can all hold, or give starting values."
            raise ModelError(
                f"found no values that satisfy {listing(each.text for each in failing)}", remedy, failing[0].span
            )

    def _inspect(self, vector: np.ndarray) -> Run:
        """The convergence test at a point: the exact information, along whatever the constraints leave free."""
        likelihood, basis = self.likelihood, self.geometry.basis
        point = likelihood.evaluate(vector, basis, "observed" if basis.size else "none")
        still, no_ridge = np.zeros(basis.shape[1]), np.zeros((basis.shape[1], 0))
        if not np.isfinite(point.loglik):
            return Run(vector, point, 0, False, np.inf, still, no_ridge)
        held = self.binding(vector)
        if len(held.which):
            multiplied = point.gradient - held.tangent @ (point.gradient @ held.tangent)
            curvature = constrained.link_curvature(likelihood.parameters, vector, basis, multiplied)
            point = point._replace(information=point.information + curvature)
        flat = held.tangent.T @ invert(likelihood, vector, basis, point, held.tangent).flat
        information = held.tangent.T @ point.information @ held.tangent
        model = Quadratic(point.gradient @ held.tangent, information, max(likelihood.sample.n_obs, 100), flat)
        if not len(held.which):
            converged = model.decrement < newton.tolerance(likelihood) and not model.saddle
            return Run(vector, point, 0, converged, model.decrement, model.step(1.0), no_ridge)
        pulls = np.linalg.lstsq(held.normals.T, point.gradient)[0]
        pulled_inside = (pulls > 0.1)[~constrained.equalities(likelihood.parameters)[held.which]].any()
        converged = model.decrement < 1e-5 and not (model.saddle or pulled_inside or len(held.broken))
        return Run(vector, point, 0, converged, model.decrement, still, no_ridge)
