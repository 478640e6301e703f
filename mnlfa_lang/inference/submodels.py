"""Many models within one: each frees some of the largest model's optional rows and holds the rest at 0.

They share its likelihood, so nothing is lowered or compiled again, and each starts a Newton step from a neighbour.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cache, cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
from msgspec.structs import replace

from mnlfa_lang.data.sample import Sample
from mnlfa_lang.engine.factory import likelihood_of
from mnlfa_lang.engine.likelihood import Curvature, Evaluation, Likelihood
from mnlfa_lang.engine.quadrature.accuracy import refine
from mnlfa_lang.engine.quadrature.plans import with_first_nodes, with_shared_grid
from mnlfa_lang.engine.runtime import memory
from mnlfa_lang.errors import Diagnosis, DiagnosisKind, MnlfaError, ModelError
from mnlfa_lang.estimation.blocks.by_level import Along, LevelSplit, can_split, split
from mnlfa_lang.estimation.boundaries import leave_false_boundary
from mnlfa_lang.estimation.covariance import ClusterScores, cluster_scores, score_covariance
from mnlfa_lang.estimation.markers import find_markers
from mnlfa_lang.estimation.optimizers import newton
from mnlfa_lang.estimation.optimizers.constrained import binding
from mnlfa_lang.estimation.origin import FAR, Recentring, far_means
from mnlfa_lang.estimation.problem import Problem, build
from mnlfa_lang.estimation.solve import Fitted, solve
from mnlfa_lang.estimation.tuning import Clusters, Convergence
from mnlfa_lang.inference.directions import Directions
from mnlfa_lang.ir.model import Model

if TYPE_CHECKING:
    from scipy.sparse import csc_array

Names = frozenset[str]

CLOSE_ENOUGH = 1e-3  # squared standard errors from the maximum; the last step is then taken on trust
SAME_FIT = 0.05  # of the log-likelihood
SECANT_STEPS = 25
LONGEST_GUESS = 3.0
ASTRAY = 50.0  # standard units; on a ridge, a level's loadings can grow without limit as its variance shrinks


class Submodel:
    """One maximum. Its derivatives are along all the largest model's directions, and computed when first needed."""

    def __init__(self, among: Submodels, free: Names, vector: np.ndarray, loglik: float, converged: bool) -> None:
        self.free, self.vector, self.loglik, self.converged = free, vector, loglik, converged
        self._among = among
        self._points: dict[Curvature, Evaluation] = {}
        self._spectra: dict[Curvature, tuple[np.ndarray, np.ndarray]] = {}
        self._meat: np.ndarray | None = None
        self._by_cluster: ClusterScores | None = None

    def point(self, curvature: Curvature = "observed") -> Evaluation:
        if curvature not in self._points:
            self._points[curvature] = self._among.likelihood.evaluate(self.vector, self._among.basis, curvature)
        return self._points[curvature]

    def spectrum(self, curvature: Curvature) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues and eigenvectors of the information along its own axes, which all its Wald tests share."""
        if curvature not in self._spectra:
            axes = self._among.axes(self.free, self.vector)
            self._spectra[curvature] = np.linalg.eigh(np.nan_to_num(axes.T @ self.point(curvature).information @ axes))
        return self._spectra[curvature]

    def by_cluster(self) -> ClusterScores:
        if self._by_cluster is None:
            likelihood = self._among.likelihood
            self._by_cluster = cluster_scores(likelihood, self.vector, self._among.basis, likelihood.persons.design)
        return self._by_cluster

    def meat(self) -> np.ndarray:
        if self._meat is None:
            likelihood = self._among.likelihood
            if not likelihood.sample.is_clustered:
                self._meat = score_covariance(likelihood, self.vector, self._among.basis)
            else:
                self._meat = self.by_cluster().covariance
        return self._meat

    def forget_derivatives(self) -> None:
        self._points, self._spectra, self._meat, self._by_cluster = {}, {}, None, None


class Submodels:
    """`base` frees the rows in `first`, less any that the others leave undetermined. `fitted` has its diagnoses.

    Covariates whose mean is more than `far` SDs from 0 are centred where that changes only the factors' origin.
    The factors' variances then set their scales, as they do if a marker is weak: its loading at the baseline could
    pass through 0 from one submodel to the next.

    With `levels`, the levels' own rows stay out of `basis`, so that no matrix has their square. No submodel can then
    free them: they are reached only by `along` and `estimable`.
    """

    def __init__(
        self,
        model: Model,
        sample: Sample,
        optional: Names,
        first: Iterable[str],
        far: float = FAR,
        levels: LevelSplit | None = None,
    ) -> None:
        self.optional, first = optional, list(first)
        self.likelihood = likelihood_of(model, sample)
        self._levels = levels if levels and can_split(self.likelihood, levels.of_persons) else None
        counts = np.bincount(self._entry_levels() + 1, minlength=1)  # the shared entries, then each level's own
        memory.require(memory.for_submodels(counts.sum(), counts[0] + counts[1:].max(initial=0)))
        self.original, self._recentring = self.likelihood.parameters, cast(Recentring | None, None)
        self.fitted = self._solve_and_centre(frozenset(first), far)
        self.parameters = self.likelihood.parameters
        self._entry = {row.name: int(at) for row, at in zip(model.parameters, self.parameters.index)}
        self._required = sorted(set(range(self.parameters.size)) - {self._entry[name] for name in optional})
        self.frame = cache(self._orthonormal)
        self._settle(frozenset(first))
        if self.fitted.solution.flat.size and len(kept := self.estimable(first, frozenset())) < len(first):
            # An effect that has run to infinity is flat too, but cannot be held at 0 without loss.
            smaller = self._solve(kept)
            if smaller.solution.loglik > self.fitted.solution.loglik - SAME_FIT:
                self.fitted = smaller
                self._settle(kept)

    def _entry_levels(self) -> np.ndarray:
        """-1 for an entry that is no level's own."""
        parameters, own = self.likelihood.parameters, self._levels.of_rows if self._levels else {}
        return np.array([own.get(parameters.rows[at].name, -1) for at in parameters.first_rows], int)

    def _solve_and_centre(self, free: Names, far: float) -> Fitted:
        """`likelihood` becomes the centred one, unless that proves to be another model."""
        uncentred, means = self.likelihood, far_means(self.likelihood, far)
        try:
            fitted = self._solve(free)
        except ModelError:  # values at a far baseline can be beyond the range of numbers
            if not means:
                raise
            fitted = None
        is_weak = fitted and any(each.kind == DiagnosisKind.WEAK_MARKER for each in fitted.solution.diagnoses)
        if fitted and far and not (means or is_weak):
            return fitted
        recentring = Recentring(uncentred.parameters, means, find_markers(uncentred.model))
        if fitted and not (recentring.names or recentring.markers):
            return fitted
        self.likelihood = likelihood_of(recentring.model, uncentred.sample)
        held, pairs = self.optional - free, zip(uncentred.model.parameters, recentring.model.parameters)
        is_same = all(row == centred_row or row.name in held for row, centred_row in pairs)
        centred = fitted if fitted and is_same else self._solve(free)
        if fitted and fitted.solution.trustworthy and abs(centred.solution.loglik - fitted.solution.loglik) > SAME_FIT:
            self.likelihood = uncentred
            return fitted
        self._recentring = recentring
        return centred

    def restore(self, vectors: np.ndarray) -> np.ndarray:
        """[entry, point] for `original`, with the factors on the model's scales.

        Those are set where every term is 0. A term that is far from there counts as at its mean.
        """
        return self._recentring.restore_near(vectors, far_means(self.likelihood)) if self._recentring else vectors

    def can_restore(self, vector: np.ndarray) -> bool:
        """Where a model fixes more than a factor's origin and scale, centring makes it another model."""
        if not self._recentring:
            return True
        uncentred = likelihood_of(self.original.model, self.likelihood.sample, self.likelihood.plan)
        return (
            abs(uncentred.loglik(self._recentring.restore(vector[:, None])[:, 0]) - self.likelihood.loglik(vector)) < 1
        )

    def _settle(self, free: Names) -> None:
        fitted, vector = self.fitted, self._embedded(self.fitted.likelihood, self.fitted.solution.vector)
        self.likelihood = with_shared_grid(self.likelihood.with_plan(fitted.likelihood.plan))
        if self.likelihood.structure == fitted.likelihood.structure:
            loglik = fitted.solution.loglik
        else:
            self.likelihood = refine(with_first_nodes(self.likelihood), vector, margin=10).likelihood
            loglik = self.likelihood.loglik(vector)
        level_of, parts = self._entry_levels(), []
        if self._levels:
            on_grid = self.likelihood.with_plan(shared=fitted.likelihood.plan.shared)  # few levels can share one
            parts = split(on_grid, self._levels.of_persons, level_of)
        self._directions = Directions(self.likelihood, vector, fitted.units, parts, level_of)
        self.basis, self.coordinates = self._directions.basis, self._directions.coordinates
        self.base = Submodel(self, free, vector, loglik, not any(each.untrustworthy for each in self.diagnoses))
        self._fits = {free: self.base}
        self.frame.cache_clear()

    def along(self, basis: csc_array) -> Along:
        return self._directions.along(basis)

    @property
    def diagnoses(self) -> list[Diagnosis]:
        """The base model's, less those about estimates that no test reports: a baseline, or one level's own."""
        sample, found = self.likelihood.sample, self.fitted.solution.diagnoses
        about_a_level = False
        if sample.clusters is not None and (sample.design_df or sample.clusters.max()) + 1 >= Clusters.in_all:
            about_a_level = np.bincount(np.unique([sample.groups, sample.clusters], axis=1)[0]).min() > 1
        return [
            each
            for each in found
            if each.untrustworthy or each.kind != DiagnosisKind.FAR_BASELINE
            if not (each.untrustworthy and each.kind == DiagnosisKind.FEW_CLUSTERS and about_a_level)
        ]

    @cached_property
    def _interior(self) -> np.ndarray:
        """Starting values, with no optional effect."""
        problem = self._problem(frozenset())
        return self._embedded(problem.likelihood, problem.start)

    def entries(self, names: Iterable[str]) -> list[int]:
        return list(dict.fromkeys(self._entry[name] for name in names))

    def estimable(self, names: Iterable[str], given: Collection[str]) -> Names:
        """The rows about which the data say something that `given` and the rows before them do not."""
        names = list(names)
        entries = np.array(list(dict.fromkeys([*self._required, *self.entries([*sorted(given), *names])])), int)
        kept = self._directions.determined(entries, self.base.point)
        return frozenset(name for name in names if self._entry[name] in kept)

    def can_add(self, names: Names, free: Names) -> bool:
        """Whether the model stays identified."""
        return self.estimable(sorted(names - free), free) == names - free

    def axes(self, free: Names, vector: np.ndarray) -> np.ndarray:
        """Orthonormal directions [direction, axis] in which a submodel can move from a vector."""
        axes, basis = self.frame(free)
        return axes @ binding(self.parameters, vector, basis).tangent if self.parameters.constraints else axes

    def _orthonormal(self, free: Names) -> tuple[np.ndarray, np.ndarray]:
        """The axes, and the same as changes to the vector."""
        entries = sorted({*self._required, *self.entries(free)})
        axes, triangle = np.linalg.qr(self.coordinates[:, entries])
        basis = np.zeros((self.parameters.size, len(entries)))
        basis[entries] = np.linalg.inv(triangle)
        return axes, basis

    def fit(self, free: Names, near: Submodel) -> Submodel:
        if free not in self._fits:
            found = None if self.parameters.constraints else self._by_newton(free, near)
            if found is None or np.abs(self.coordinates @ (found.vector - near.vector)).max(initial=0) > ASTRAY:
                afresh = self._afresh(free, near)
                found = afresh if found is None or afresh.loglik > found.loglik + SAME_FIT else found
            self._fits[free] = found
        return self._fits[free]

    def refit(self, fit: Submodel, smaller: Submodel) -> Submodel:
        """From a model within it that fits better, which shows that it had stopped at a local maximum."""
        del self._fits[fit.free]
        return self.fit(fit.free, smaller)

    def _by_newton(self, free: Names, near: Submodel) -> Submodel | None:
        (axes, basis), point = self.frame(free), near.point()
        start = near.vector.copy()
        start[self.entries(near.free - free)] = 0.0
        # The nearest point of this model, then its maximum if the likelihood were quadratic.
        offset = self.coordinates @ (start - near.vector)
        start, offset = start - basis @ (offset @ axes), offset - axes @ (offset @ axes)
        information = axes.T @ point.information @ axes
        gradient = (point.gradient - point.information @ offset) @ axes
        n_obs, no_ridge = self.likelihood.sample.n_obs, np.zeros((len(gradient), 0))
        guess = newton.Quadratic(gradient, information, n_obs, no_ridge).step(LONGEST_GUESS)

        def maximise(vector: np.ndarray, steps: int, **options: np.ndarray | float) -> newton.Run:
            return newton.maximise(self.likelihood, vector, basis, lambda status: None, steps, **options)  # type: ignore[arg-type]

        run = maximise(start + basis @ guess, SECANT_STEPS, roughly=CLOSE_ENOUGH, information=information)
        worse = free >= near.free and not run.point.loglik > near.loglik - 0.01
        if worse or not run.decrement < CLOSE_ENOUGH:
            again = start if worse or not np.isfinite(run.point.loglik) else run.vector
            run = maximise(again, Convergence.newton_steps)
            if not run.converged:
                return None

        def arrived(run: newton.Run) -> Submodel:
            vector = run.vector + basis @ run.step if np.linalg.norm(run.step) < 0.1 else run.vector
            converged = run.decrement < CLOSE_ENOUGH
            return Submodel(self, free, vector, run.loglik + converged * run.decrement / 2, converged)

        def from_inside(vector: np.ndarray) -> Submodel:
            return arrived(maximise(vector, Convergence.newton_steps))

        return leave_false_boundary(self.likelihood, arrived(run), self._interior, self.fitted.units, from_inside)

    def _afresh(self, free: Names, near: Submodel) -> Submodel:
        try:
            fitted = self._solve(free)
        except MnlfaError:
            return Submodel(self, free, near.vector, np.nan, False)
        vector = self._embedded(fitted.likelihood, fitted.solution.vector)
        return Submodel(self, free, vector, self.likelihood.loglik(vector), fitted.solution.converged)

    def _solve(self, free: Names) -> Fitted:
        return solve(self._problem(free))

    def _problem(self, free: Names) -> Problem:
        model, held = self.likelihood.model, self.optional - free
        rows = (replace(row, free=None, value=0.0) if row.name in held else row for row in model.parameters)
        return build(replace(model, parameters=tuple(rows)), self.likelihood.sample)

    def _embedded(self, smaller: Likelihood, own: np.ndarray) -> np.ndarray:
        vector = np.zeros(self.likelihood.parameters.size)
        vector[self.likelihood.parameters.index[smaller.parameters.first_rows]] = own
        return vector
