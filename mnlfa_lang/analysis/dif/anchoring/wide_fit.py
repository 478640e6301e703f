"""One fit in which every item has all its DIF, and the normal approximation to the likelihood there.

That model is not identified, since DIF that the items share is the same as impact. Normal priors pick one point on the
ridge and keep a separated item's estimates finite. They are taken out again before anything is inferred.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from mnlfa_lang.analysis.dif.anchoring.many_levels import levels_to_split
from mnlfa_lang.analysis.dif.candidates import DIF_ROLES, Candidates, Effect
from mnlfa_lang.analysis.dif.effect_units import beside_base, by_entry, standardised
from mnlfa_lang.analysis.dif.estimates import TINY, Function
from mnlfa_lang.analysis.impact import impact_rows
from mnlfa_lang.engine.likelihood import Evaluation
from mnlfa_lang.engine.runtime import memory
from mnlfa_lang.estimation.blocks.arrow import Arrow, Elimination
from mnlfa_lang.estimation.blocks.by_level import Along
from mnlfa_lang.estimation.covariance import ClusterScores
from mnlfa_lang.estimation.optimizers import limited_memory, newton
from mnlfa_lang.estimation.optimizers.constrained import slopes
from mnlfa_lang.estimation.priors.densities import Density, normal
from mnlfa_lang.estimation.priors.model_prior import ModelPrior
from mnlfa_lang.estimation.priors.objective import Marginals, Product, Shared, WithPriors
from mnlfa_lang.estimation.tuning import TrustRegion
from mnlfa_lang.inference.submodels import Submodels
from mnlfa_lang.ir.graph import adjacency
from mnlfa_lang.ir.model import Slot
from mnlfa_lang.progress import Advance

# The priors' variances, of standardised effects.
BROAD = 4.0
BROAD_MEAN = 100.0
BROAD_LOG_VARIANCE = 9.0
NARROW = 1e-4  # where the data say nothing, as of an item that a level never got
HELD = 0.01  # on impact, in squared standard errors
CONFOUNDED = 1e3  # by how much freeing all DIF multiplies the variance of impact that it can stand in for
TRACE, FAINT = 0.01, 1e-6  # precisions that keep a matrix invertible
ROUGHLY = 0.01  # squared standard errors from the maximum
CLOSELY = 1e-3
MANY_DIRECTIONS = 300  # from which factorising the information costs more than a gradient
ROUNDS, STEPS_A_ROUND = 5, 40  # of secant steps; each round starts from a new information
SLOPES_AT_ONCE = 256


class WideFit:
    """Coordinates are the base model's directions, then the standardised `effects`, which start at `first`.

    The log-likelihood near `position` is `linear` @ x - x @ `information` @ x / 2. Terms whose mean is more than `far`
    SDs from 0 are centred.
    """

    def __init__(self, candidates: Candidates, far: float, advance: Advance) -> None:
        self.models = models = candidates.submodels([], far, levels_to_split(candidates))
        self.advance = advance
        effects = self.effects = by_entry(models, candidates.effects)
        (moves, readings), self.signs = standardised(models, effects, candidates.effects), _signs(models, effects)
        self.basis, self._readings = beside_base(models, moves * self.signs), (readings * self.signs[:, None]).tocsr()
        self.first, self._along = self.basis.shape[1] - len(effects), models.along(self.basis)
        self.broad = np.array([_broad_variance(effect) for effect in effects])
        self.is_dif = np.r_[np.zeros(self.first, bool), [each.role in DIF_ROLES for each in effects]]
        self.vector, self.converged = models.base.vector, False
        self.position = self.linear = np.zeros(self.basis.shape[1])
        if models.base.converged:
            self._survey(candidates)
            self._maximise(self.vector, np.zeros(len(effects)), is_refit=False)

    def _survey(self, candidates: Candidates) -> None:
        """Find the effects that nothing bears on, and the `_impact` that DIF can stand in for, in SEs without DIF.

        Both show exactly where no covariate has an effect on a factor.
        """
        likelihood, entries, first = self.models.likelihood, _impact_entries(self.models), self.first
        vector, kept = self.vector.copy(), ~self.is_dif
        vector[entries] = 0.0
        entries = [*entries, *_baseline_entries(self.models, candidates)]
        if likelihood.model.nesting:  # the scales are read from the loadings instead
            entries = [entry for entry in entries if entry not in _impact_entries(self.models, ("variance",))]
        self.information = self._along.derivatives(vector, likelihood.positive_curvature)[1]
        information = replace(self.information, edge=np.nan_to_num(self.information.edge)).plus(FAINT)
        base, across = information.edge[:first, :first], information.edge[first:, :first].T
        own = information.diagonal()[first:] - (across * np.linalg.solve(base, across)).sum(axis=0)
        self.silent = self.is_dif[first:] & (own < TRACE / 10)
        self.broad[self.silent] = NARROW
        reading = self.basis[np.array(entries, int)].toarray()
        sizes, axes = np.linalg.eigh(reading[:, kept] @ information.among(kept).solve(reading[:, kept].T))
        whiten = (axes / np.sqrt(np.abs(sizes).clip(min=1e-300))).T
        inflation, axes = np.linalg.eigh(whiten @ reading @ information.solve((whiten @ reading).T))
        self._impact = np.zeros(((inflation > CONFOUNDED).sum(), len(vector)))
        self._impact[:, entries] = axes[:, inflation > CONFOUNDED].T @ whiten
        if likelihood.model.nesting:
            self._impact = np.vstack([self._impact, *self._scales(candidates.indicators, information.dense())])

    def _scales(self, indicators: Mapping[str, Sequence[str]], information: np.ndarray) -> Iterator[np.ndarray]:
        """What reads the DIF that all of a factor's loadings share, in its SEs if the factor were held.

        The random effects' variances are not all moderated, so that DIF is not quite the same as impact. Left to tell
        the two apart, they would act as anchors, along a ridge that is too curved to follow.
        """
        members = adjacency(
            ((each.slot.sources[0], each.contrast, each.group), at)
            for at, each in enumerate(self.effects)
            if each.role == "nonuniform"
        )
        for (factor, _, _), own in members.items():
            heard = np.array([at for at in own if not self.silent[at]], int)
            if heard.size and {self.effects[at].slot.target for at in own} >= set(indicators[factor]):
                precision = information[np.ix_(*[self.first + heard] * 2)].sum()
                yield self._readings[heard].toarray().mean(axis=0) * np.sqrt(precision)

    def refit(self, position: np.ndarray, shrunk: bool = True) -> None:
        """With the impact held at that of a position, which matters as the ridge is curved.

        Priors about 0 leave a separated item where it still has information. Those about the position shrink nothing.
        """
        start = self.at(position)
        self._maximise(start, self._readings @ start * (not shrunk), is_refit=True)

    def distance(self, position: np.ndarray) -> float:
        """How far a position's impact is from the fit's, in root mean square standard errors."""
        moved = self._impact @ (self.at(position) - self.vector)
        return float(np.linalg.norm(moved) / np.sqrt(max(len(moved), 1)))

    def _maximise(self, start: np.ndarray, means: np.ndarray, is_refit: bool) -> None:
        """Under broad priors about these `means`. The first fit is rough, and has no DIF."""
        self.vector, self.converged = self._climb(start, means, is_refit)
        vars(self).pop("by_cluster", None)
        self.position = np.r_[np.zeros(self.first), self._readings @ self.vector]
        for gradient, information in self._derivatives(self._along, self.vector, observed=is_refit):
            self._ridge = self._find_ridge(information)
            self.information = information.projected(*self._ridge)
            self.linear = self._across_ridge(gradient) + self.information @ self.position
            if self.information.plus(self.precisions(self.broad) / 2).is_positive():
                break

    def _derivatives(self, along: Along, vector: np.ndarray, observed: bool) -> Iterator[tuple[np.ndarray, Arrow]]:
        """With the observed information, if it is asked for, and then with a positive one.

        With few rows for each direction, the scores' outer products can be singular, and in a small level so can the
        observed information. They fail in different directions, so their mean serves.
        """
        likelihood, size = self.models.likelihood, self.basis.shape[1]
        few_rows = size >= MANY_DIRECTIONS and likelihood.n_obs < TrustRegion.rows_for_outer * size
        few_rows &= likelihood.positive_curvature == "outer"
        if observed or few_rows:
            gradient, information = along.derivatives(vector, "observed")
            yield gradient, information
        gradient, positive = along.derivatives(vector, likelihood.positive_curvature)
        if few_rows and np.isfinite(information.edge).all():
            positive = positive.halfway_to(information.turned_positive(TRACE))
        yield gradient, positive

    def _climb(self, start: np.ndarray, means: np.ndarray, is_refit: bool) -> tuple[np.ndarray, bool]:
        """By secant steps if there are many directions, and else or failing that by Newton's."""
        likelihood, goal = self.models.likelihood, CLOSELY if is_refit else ROUGHLY
        impact, free = self._impact[: None if is_refit else 0], ~self.is_dif | is_refit
        priors = [_normals(self._readings, means, self.broad), _normals(impact, impact @ start, HELD)]
        own = ModelPrior.of(likelihood, self.models.fitted.units)  # any that the model has kept
        prior, held = Product([*priors, own] if own else priors), (impact @ self.basis)[:, free] / np.sqrt(HELD)
        along = self._along if is_refit else self.models.along(self.basis[:, free])
        precisions = self.precisions(self.broad)

        def gradient_at(vector: np.ndarray) -> Evaluation:
            point, added = along.gradient(vector), prior.evaluate(vector, along.basis)
            return point._replace(loglik=point.loglik + added.loglik, gradient=point.gradient + added.gradient)

        vector, information = start, self.information.among(free).plus(precisions[free], held)
        for _ in range(ROUNDS if len(free) >= MANY_DIRECTIONS else 0):
            vector, decrement = limited_memory.maximise(
                gradient_at, vector, along.basis, Elimination(information).solve, goal, STEPS_A_ROUND, self.advance
            )
            if decrement < goal:
                return vector, True
            for _, plain in self._derivatives(along, vector, observed=True):
                if (information := plain.plus(precisions[free], held)).is_positive():
                    break

        memory.require(memory.for_submodels(len(free)))
        objective, basis = WithPriors(likelihood, prior), self.basis[:, free].toarray()
        known = self.information.plus(np.r_[np.zeros(self.first), 1 / self.broad], held).dense() if is_refit else None
        run = newton.maximise(objective, start, basis, self.advance, roughly=goal, information=known)
        if not run.decrement < goal:
            run = newton.maximise(objective, self.vector, basis, self.advance)
        return run.vector, run.decrement < goal

    def _find_ridge(self, information: Arrow) -> tuple[np.ndarray, np.ndarray]:
        """Its directions [coordinate, impact], and how far along each a unit of each coordinate goes.

        Without those parts, the likelihood is exactly flat where DIF could stand in for impact. With a continuous
        covariate, or with two, it is not quite flat: loading DIF times impact bends the items' means. Left in, that
        would take a curved effect of age for evidence about the anchors.
        """
        reading = self._impact @ self.basis
        ridge = information.plus(TRACE).solve(reading.T)
        return ridge, np.linalg.solve(reading @ ridge, reading)

    def _across_ridge(self, rows: np.ndarray) -> np.ndarray:
        return rows - rows @ self._ridge[0] @ self._ridge[1]

    def at(self, positions: np.ndarray) -> np.ndarray:
        """[..., coordinate] to vectors [..., entry]."""
        return self.vector + (self.basis @ (positions - self.position).T).T

    def precisions(self, variances: np.ndarray) -> np.ndarray:
        """Of priors on the effects, for every coordinate. A trace for the others holds a variance that is at 0."""
        return np.r_[np.full(self.first, 1e-4), 1 / variances]

    def mode(self) -> np.ndarray:
        """Under broad priors about `position`."""
        precisions = self.precisions(self.broad)
        return self.information.plus(precisions).solve(self.linear + precisions * self.position)

    def slopes(self, function: Function, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A function's values, and its Jacobian [value, coordinate]. Few functions depend on the blocks at all."""
        vector, border = self.at(position), self.information.border
        probe = np.random.default_rng(0).uniform(1, 2, len(position))
        probe[border] = 0.0
        values, along_probe = slopes(function, vector, (self.basis @ probe)[:, None])
        needed = np.arange(len(position)) if np.abs(along_probe).max(initial=0) > TINY else border
        jacobian = np.zeros((len(values), len(position)))
        for some in np.array_split(needed, -(-len(needed) // SLOPES_AT_ONCE)):
            jacobian[:, some] = slopes(function, vector, self.basis[:, some].toarray())[1]
        return values, jacobian

    @cached_property
    def by_cluster(self) -> ClusterScores | None:
        if not self.models.likelihood.sample.is_clustered:
            return None
        scores = self._along.cluster_scores(self.vector)
        return scores._replace(sums=self._across_ridge(scores.sums))

    def meat(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """Gives the scores' covariance along directions [coordinate, direction], if errors are to be robust."""
        if not self.models.likelihood.model.options.robust:
            return None
        if by_cluster := self.by_cluster:
            return lambda directions: by_cluster.along(directions).covariance
        covariance = self._along.score_covariance(self.vector).projected(*self._ridge)
        return lambda directions: directions.T @ (covariance @ directions)


def _normals(readings: np.ndarray, means: np.ndarray, variances: np.ndarray | float) -> Marginals:
    """Priors on `readings` @ vector."""
    return Marginals(readings, means, [Shared(slice(None), Density(normal, (0.0, np.sqrt(variances))))])


def _impact_entries(models: Submodels, kinds: Collection[str] = ("intercept", "variance")) -> list[int]:
    rows = impact_rows(models.original.model).values()
    return models.entries(row.name for row in rows if row.slot and row.slot.kind in kinds)


def _baseline_entries(models: Submodels, candidates: Candidates) -> list[int]:
    """The factors' free means and variances that DIF may stand in for.

    A wave's are the impact of time. And where every level has DIF, a marker's no longer sets the scale.
    """
    every_level = any(each.term.is_reference(each.column) for each in candidates.effects)
    factors = set(candidates.model.factors if every_level else candidates.time_columns) & set(candidates.model.factors)
    own = {slot for name in factors for slot in (Slot("intercept", name), Slot("variance", name))}
    rows = [at for (slot, _), at in models.parameters.baselines.items() if slot in own]
    return sorted({int(entry) for entry in models.parameters.index[rows] if entry >= 0})


def _broad_variance(effect: Effect) -> float:
    return BROAD if effect.role in DIF_ROLES else BROAD_LOG_VARIANCE if effect.slot.kind == "variance" else BROAD_MEAN


def _signs(models: Submodels, effects: list[Effect]) -> np.ndarray:
    """DIF that favours one side has the opposite sign in an item that is worded in reverse."""
    values = models.parameters.values(models.base.vector)
    loadings: dict[Slot, float] = {}
    for (slot, _), at in models.parameters.baselines.items():
        if slot and slot.kind == "loading":
            loadings[slot] = loadings.get(slot, 0.0) + values[at]
    units = models.fitted.units
    by_size = sorted(loadings, key=lambda slot: abs(loadings[slot]) * units[slot.sources[0]])
    strongest = {slot.target: loadings[slot] for slot in by_size}
    return np.array([-1.0 if loadings.get(e.slot, strongest.get(e.slot.target, 1)) < 0 else 1.0 for e in effects])
