"""Inference that is averaged over the sets of anchors of every contrast.

Each contrast, such as one site or one SD of age, has anchors of its own. It weighs its sets in turn, with normal priors
standing in for the others'. An answer is then the normal one under all those priors, corrected by each contrast.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import numpy as np

from mnlfa_lang.analysis.dif.anchoring.contrast import Contrast, ContrastEffects
from mnlfa_lang.analysis.dif.anchoring.wide_fit import BROAD, WideFit
from mnlfa_lang.analysis.dif.candidates import DIF_ROLES, Candidates, Effect
from mnlfa_lang.analysis.dif.estimates import TINY, Function, ItemContrast, OverSets, Own, Reading, t_stretch
from mnlfa_lang.estimation.covariance import ClusterScores
from mnlfa_lang.estimation.optimizers.constrained import slopes
from mnlfa_lang.ir.graph import components
from mnlfa_lang.progress import Advance

FIRST_STAND_IN = 0.05
MOST_REFITS, NEAR_ENOUGH = 3, 2.0
LEAST_VARIANCE = 0.05  # of the uncorrected one; the corrections are of first order, and could overshoot
MOST_SETS, FEWEST_SETS = 1024, 128
SETS_BUDGET = 1e8  # sets times the cubes of the contrasts' sizes


class AnchorAverage:
    """No level in `untested` gets a test, and no effect that the model declares is ever taken to be 0."""

    def __init__(self, candidates: Candidates, untested: Collection[str], advance: Advance) -> None:
        self.candidates, self._untested, self.advance = candidates, untested, advance
        for far in (0.0, np.inf):  # with the factors' origin at the covariates' means, their coding cannot matter
            self.models = candidates.tester([], far).models
            self.fit = fit = WideFit(candidates, self.models, advance)
            if not fit.converged:
                return
            if self.models.can_restore(fit.vector):
                break
        self._cells = list(self._divide())
        self._variances = fit.broad.copy()
        for cells in self._cells:
            self._variances[cells.positions - fit.first] = FIRST_STAND_IN
        cost = sum(len(cells.positions) ** 3 for cells in self._cells)
        most = int(np.clip(SETS_BUDGET / max(cost, 1), FEWEST_SETS, MOST_SETS))
        self._excess: np.ndarray | None = None
        self.contrasts: list[Contrast] = []
        for _ in range(1 + (len(self._cells) > 1)):
            self._weigh(most)
        for _ in range(MOST_REFITS):
            fit.refit(self._mean)
            if not fit.converged:
                return
            self._excess = fit.excess()
            self._weigh(most)
            if fit.distance(self._mean) < NEAR_ENOUGH:
                return

    def _divide(self) -> Iterator[ContrastEffects]:
        indicators, effects = self.candidates.indicators, self.fit.effects
        links = [(factor, name) for factor, names in indicators.items() for name in names]
        linked = components([*indicators, *self.candidates.items], links)
        home = {name: at for at, part in enumerate(linked) for name in part}
        members: dict[tuple[str, int], list[int]] = {}
        for at, each in enumerate(effects):
            if each.role in DIF_ROLES and not (each.declared or self.fit.silent[at] or each.column in self._untested):
                members.setdefault((each.contrast, home[each.slot.target]), []).append(at)
        for (column, _), own in members.items():
            own.sort(key=lambda at: effects[at].role == "nonuniform")
            targets = np.array([effects[at].slot.target for at in own])
            items = {str(name): np.flatnonzero(targets == name) for name in dict.fromkeys(targets)}
            is_loading = np.array([effects[at].role == "nonuniform" for at in own])
            yield ContrastEffects(column, self.fit.first + np.array(own), items, is_loading)

    def _weigh(self, most: int) -> None:
        fit, variances = self.fit, self._variances
        spread = np.linalg.inv(fit.information + np.diag(fit.precisions(variances)))
        centre = spread @ fit.linear
        if not self.contrasts:  # the clearest DIF goes first, so that no other level is blamed for it
            learned = np.maximum(variances - np.diag(spread)[fit.first :], 1e-12)
            evidence = np.r_[np.zeros(fit.first), centre[fit.first :] ** 2 / learned]
            self._cells.sort(key=lambda cells: -evidence[cells.positions].max())
        self.contrasts = []
        for cells in self._cells:
            self.advance(cells.column)
            own, before = cells.positions, variances[cells.positions - fit.first]
            across, inverse = spread[:, own], np.linalg.inv(spread[np.ix_(own, own)])
            precision, linear = inverse - np.diag(1 / before), inverse @ centre[own]
            contrast = Contrast(cells, precision, linear, self._design_effects(cells, across), most)
            self.contrasts.append(contrast)
            variances[own - fit.first], change = contrast.stand_in, 1 / contrast.stand_in - 1 / before
            gain = across @ np.linalg.solve(np.eye(len(own)) + change[:, None] * across[own], np.diag(change))
            centre -= gain @ centre[own]
            spread -= gain @ across.T
        self._spread, self._centre = spread, centre
        self._mean = centre + sum(
            spread[:, each.cells.positions] @ self._solved(each, each.sets.weights @ each.averaged[0])
            for each in self.contrasts
        )

    def _solved(self, contrast: Contrast, values: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self._spread[np.ix_(*[contrast.cells.positions] * 2)], values)

    def _design_effects(self, cells: ContrastEffects, across: np.ndarray) -> np.ndarray:
        """One for the intercepts and one for the loadings, as each effect's own would be too noisy."""
        if self._excess is None:
            return np.ones(across.shape[1])
        extra, plain = ((across * (each @ across)).sum(axis=0) for each in (self._excess, self.fit.information))
        same = cells.is_loading[:, None] == cells.is_loading
        return 1 + ((same @ extra) / np.maximum(same @ plain, 1e-12)).clip(min=0)

    @cached_property
    def _left_out(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every item's `LeftOut` in every contrast, by coordinate."""
        shift, spread, weights = 0 * self._mean, 0 * self._spread, np.ones(len(self._mean))
        for contrast in self.contrasts:
            for item, found in contrast.left_out().items():
                own = contrast.cells.positions[contrast.cells.items[item]]
                shift[own], spread[np.ix_(own, own)], weights[own] = found
        return shift, spread, weights

    @cached_property
    def _robust_part(self) -> np.ndarray:
        return 0 * self._spread if self._excess is None else self._spread @ self._excess @ self._spread

    @cached_property
    def _cluster_sums(self) -> ClusterScores | None:
        return self.fit.by_cluster and self.fit.by_cluster.along(self._spread)

    def _effects(self, item: str) -> list[int]:
        own = [at for at, each in enumerate(self.fit.effects) if each.role in DIF_ROLES and each.slot.target == item]
        return [at for at in own if self.fit.effects[at].column not in self._untested]

    def item(self, name: str) -> tuple[list[Effect], Own]:
        effects = self._effects(name)
        return [self.fit.effects[at] for at in effects], self._own(effects).with_signs(self.fit.signs[effects])

    def cells(self, item: str) -> list[ItemContrast]:
        effects = self.fit.effects
        return [
            ItemContrast.of([effects[at] for at in own], column, self._own(own), self.fit.signs[own])
            for column, own in self._by_column(item).items()
        ]

    def _by_column(self, item: str) -> dict[str, list[int]]:
        """DIF that the model declares in other words, as on center(age), counts with its term's first column."""
        members: dict[str, list[int]] = {}
        for at in self._effects(item):
            term, column = self.fit.effects[at].term, self.fit.effects[at].column
            members.setdefault(column if term.has_column(column) else next(iter(term.columns)), []).append(at)
        return members

    def unshrunk(self) -> np.ndarray:
        """The vector in which each item has all the DIF that it shows against the others."""
        values = self._mean.copy()
        for effects in (each for item in self.candidates.items for each in self._by_column(item).values()):
            own = self._own(effects)
            values[self.fit.first + np.array(effects, int)] = own.axes @ own.estimate
        return self._given(values[None], self.fit.is_dif, 0 * values[None])[:, 0]

    def _own(self, effects: list[int]) -> Own:
        """What the data and the other items say about some of one item's effects, which are given no prior."""
        own = self.fit.first + np.array(effects, int)
        square, (shift, spread, weights) = np.ix_(own, own), self._left_out
        inverse = np.linalg.inv(self._spread[square])
        sizes, axes = np.linalg.eigh(inverse - np.diag(1 / self._variances[own - self.fit.first]))
        sizes, axes = sizes[sizes > 1 / BROAD], axes[:, sizes > 1 / BROAD]
        influence = inverse @ axes / sizes
        variance = np.diag(1 / sizes) + axes.T @ spread[square] @ axes
        variance += influence.T @ self._robust_part[square] @ influence
        sums, df = self._cluster_sums, np.inf
        if sums and len(sizes):
            df = sums._replace(sums=sums.sums[:, own] @ influence).df
        estimate = self._centre[own] @ influence + shift[own] @ axes
        return Own(axes, estimate, variance, df, float(weights[own].mean()) if len(own) else 1.0)

    def _given(self, values: np.ndarray, given: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Vectors [entry, point] with the `given` coordinates of `values` [point, coordinate], and the rest to suit."""
        fit, positions = self.fit, values.copy()
        precision = (fit.information + np.diag(fit.precisions(self._variances)))[np.ix_(~given, ~given)]
        linear = fit.linear[~given] - values[:, given] @ fit.information[np.ix_(given, ~given)]
        linear += noise[:, ~given] @ np.linalg.cholesky(precision).T
        positions[:, ~given] = np.linalg.solve(precision, linear.T).T
        return fit.at(positions).T

    def draws(self, count: int) -> np.ndarray:
        rng = np.random.default_rng(0)
        values, given = np.zeros((count, len(self._mean))), np.r_[np.zeros(self.fit.first, bool), self.fit.silent]
        for each in self.contrasts:
            values[:, each.cells.positions], given[each.cells.positions] = each.draws(count, rng), True
        return self._given(values, given, rng.normal(size=values.shape))

    def read(self, function: Function, columns: Sequence[str]) -> list[Reading]:
        values, jacobian = slopes(function, self.fit.at(self._mean), self.fit.basis)
        across = jacobian @ self._spread
        plain = (across * jacobian).sum(axis=1)
        variances = plain + (jacobian @ self._robust_part * jacobian).sum(axis=1)
        moves, between = [], np.zeros((len(self.contrasts), len(values)))
        for at, each in enumerate(self.contrasts):
            moves.append(self._solved(each, across[:, each.cells.positions].T))
            offsets = each.averaged[0] @ moves[at]
            between[at] = each.sets.weights @ (offsets - each.sets.weights @ offsets) ** 2
            variances += (each.averaged[1] @ moves[at] * moves[at]).sum(axis=0) + between[at]

        def reading(at: int) -> Reading:
            """Its own contrast's sets are kept apart, and the others' only add to its variance."""
            stretch, floor = t_stretch(self.fit.by_cluster, across[at]), max(LEAST_VARIANCE * plain[at], TINY**2)
            related = [k for k, each in enumerate(self.contrasts) if each.cells.column == columns[at]]
            if not related:
                return Reading(OverSets.normal(values[at], stretch * max(variances[at], floor) ** 0.5), {}, {})
            own = max(related, key=lambda k: np.abs(moves[k][:, at]).sum())
            contrast, move, within = self.contrasts[own], moves[own][:, at], variances[at] - between[own, at]
            weights, (shifts, spread) = contrast.sets.weights, contrast.averaged
            centre, items = values[at] - weights @ shifts @ move, contrast.cells.items
            rest = within - move @ spread @ move
            implied = {
                item: OverSets.normal(centre + shift, max(rest + alone, floor) ** 0.5)
                for item, shift, alone in zip(items, *contrast.each_as_anchor(move))
            }
            mixture = OverSets(weights, centre + shifts @ move, stretch * max(within, floor) ** 0.5)
            return Reading(mixture, dict(zip(items, ~contrast.sets.has_dif.T)), implied)

        return [reading(at) for at in range(len(values))]
