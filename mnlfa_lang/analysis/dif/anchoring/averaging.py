"""Inference that is averaged over the sets of anchors of every contrast.

Each contrast, such as one site or one SD of age, has anchors of its own. It weighs its sets in turn, with normal priors
standing in for the others'. An answer is then the normal one under all those priors, corrected by each contrast.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mnlfa_lang.analysis.dif.anchoring.contrast import Contrast, ContrastEffects
from mnlfa_lang.analysis.dif.anchoring.wide_fit import BROAD, WideFit
from mnlfa_lang.analysis.dif.candidates import DIF_ROLES, Candidates, Effect
from mnlfa_lang.analysis.dif.estimates import TINY, Function, ItemContrast, OverSets, Own, Reading, t_stretch
from mnlfa_lang.analysis.dif.item_tests import CLEAR_DIF
from mnlfa_lang.analysis.dif.small_levels import SmallLevels
from mnlfa_lang.estimation.blocks.arrow import ArrowInverse, Elimination
from mnlfa_lang.estimation.covariance import ClusterScores
from mnlfa_lang.ir.graph import adjacency, components
from mnlfa_lang.progress import Advance

FIRST_STAND_IN = 0.05
MOST_REFITS, NEAR_ENOUGH = 3, 2.0
LEAST_VARIANCE = 0.05  # of the uncorrected one; the corrections are of first order, and could overshoot
SURE = 0.975  # the probability of DIF from which an effect's interval leaves out 0
MOST_SETS, FEWEST_SETS = 1024, 128
SETS_BUDGET = 1e8  # sets times the cubes of the contrasts' sizes


class _Item(NamedTuple):
    """All of one item's effects that are tested, ascending, with their covariance under the stand-in priors."""

    effects: np.ndarray
    spread: np.ndarray
    robust: np.ndarray  # what the sandwich adds to that
    sums: ClusterScores | None
    # Its `LeftOut` in every contrast.
    shift: np.ndarray
    change: np.ndarray
    weights: np.ndarray


class _InContrast(NamedTuple):
    """One item's effects in one contrast."""

    effects: np.ndarray
    own: Own
    added: np.ndarray  # to their covariance matrix, where the level is small


def _centring(effects: Sequence[Effect], precisions: np.ndarray) -> np.ndarray:
    """What takes from the effects of all a term's levels their weighted mean, as a shift that they share is no DIF.

    A free baseline takes such a shift up. One that is fixed or tied, as a marker's loading is, cannot.
    """
    by_level = ((at, each) for at, each in enumerate(effects) if each.term.is_main and each.term.reference_columns)
    centring, weights = np.eye(len(effects)), precisions.clip(min=TINY)
    for own in adjacency(((each.slot, each.group, each.term.text), at) for at, each in by_level).values():
        if len(own) == len(effects[own[0]].term.columns | effects[own[0]].term.reference_columns):
            centring[np.ix_(own, own)] -= weights[own] / weights[own].sum()
    return centring


class AnchorAverage:
    """No level in `untested` gets a test, and no effect that the model declares is ever taken to be 0."""

    def __init__(self, candidates: Candidates, untested: Collection[str], advance: Advance) -> None:
        self.candidates, self._untested, self.advance = candidates, untested, advance
        self._small = SmallLevels(candidates)
        for far in (0.0, np.inf):  # with the factors' origin at the covariates' means, their coding cannot matter
            self.fit = fit = WideFit(candidates, far, advance)
            self.models = fit.models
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
        self._meat: Callable[[np.ndarray], np.ndarray] | None = None
        self.contrasts: list[Contrast] = []
        self._weigh(most, sweeps=1 + (len(self._cells) > 1))
        for _ in range(MOST_REFITS):
            fit.refit(self._mean)
            if not fit.converged:
                return
            self._meat = fit.meat()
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

    def _weigh(self, most: int, sweeps: int = 1) -> None:
        fit, variances = self.fit, self._variances
        spread = self._spread = ArrowInverse(fit.information.plus(fit.precisions(variances)))
        if not self.contrasts:  # the clearest DIF goes first, so that no other level is blamed for it
            learned = np.maximum(variances - spread.diagonal()[fit.first :], 1e-12)
            evidence = np.r_[np.zeros(fit.first), spread.solve(fit.linear)[fit.first :] ** 2 / learned]
            self._cells.sort(key=lambda cells: -evidence[cells.positions].max())
        for _ in range(sweeps):
            self.contrasts = [self._contrast(cells, most) for cells in self._cells]
        self._centre, pull = spread.solve(fit.linear), np.zeros(len(fit.linear))
        for each in self.contrasts:
            pull[each.cells.positions] = self._solved(each, each.sets.weights @ each.averaged[0])
        self._mean = self._centre + spread.solve(pull)

    def _contrast(self, cells: ContrastEffects, most: int) -> Contrast:
        """Its stand-in priors replace those that it had."""
        self.advance(cells.column)
        fit, spread, own = self.fit, self._spread, cells.positions
        before, inverse = self._variances[own - fit.first], np.linalg.inv(spread.square(own))
        precision, linear = inverse - np.diag(1 / before), inverse @ spread.solve(fit.linear)[own]
        contrast = Contrast(cells, precision, linear, self._design_effects(cells), most)
        spread.add_precisions(own, 1 / contrast.stand_in - 1 / before)
        self._variances[own - fit.first] = contrast.stand_in
        return contrast

    def _solved(self, contrast: Contrast, values: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self._spread.square(contrast.cells.positions), values)

    def _excess(self, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far the scores' covariance exceeds the information along some directions, and that information."""
        assert self._meat
        plain = directions.T @ (self.fit.information @ directions)
        return self._meat(directions) - plain, plain

    def _design_effects(self, cells: ContrastEffects) -> np.ndarray:
        """One for the intercepts and one for the loadings, as each effect's own would be too noisy."""
        if not self._meat:
            return np.ones(len(cells.positions))
        extra, plain = map(np.diag, self._excess(self._spread.columns(cells.positions)))
        same = cells.is_loading[:, None] == cells.is_loading
        return 1 + ((same @ extra) / np.maximum(same @ plain, 1e-12)).clip(min=0)

    @cached_property
    def _items(self) -> dict[str, _Item]:
        fit, found = self.fit, {}
        tested = (
            at for at, each in enumerate(fit.effects) if each.role in DIF_ROLES and each.column not in self._untested
        )
        by_item = adjacency((fit.effects[at].slot.target, at) for at in tested)
        for name in self.candidates.items:
            effects = np.array(by_item.get(name, []), int)
            own, size = fit.first + effects, len(effects)
            across = self._spread.columns(own) if self._meat or fit.by_cluster else None
            robust = self._excess(across)[0] if self._meat and across is not None else np.zeros((size, size))
            sums = fit.by_cluster.along(across) if fit.by_cluster and across is not None else None
            left_out = np.zeros(size), np.zeros((size, size)), np.ones(size)
            found[name] = _Item(effects, self._spread.square(own), robust, sums, *left_out)
        for contrast in self.contrasts:
            for name, (shift, spread, weight) in contrast.left_out().items():
                item = found[name]
                own = np.searchsorted(item.effects, contrast.cells.positions[contrast.cells.items[name]] - fit.first)
                item.shift[own], item.change[np.ix_(own, own)], item.weights[own] = shift, spread, weight
        return found

    def item(self, name: str) -> tuple[list[Effect], Own]:
        effects = self._items[name].effects
        added = np.zeros((len(effects), len(effects)))
        for cell in self._by_column[name].values():
            added[np.ix_(*[np.searchsorted(effects, cell.effects)] * 2)] = cell.added
        own = self._own(name, effects).with_added(added)
        return [self.fit.effects[at] for at in effects], own.with_signs(self.fit.signs[effects])

    def cells(self, item: str) -> list[ItemContrast]:
        effects = self.fit.effects
        return [
            ItemContrast.of([effects[at] for at in own], column, estimate.with_added(added), self.fit.signs[own])
            for column, (own, estimate, added) in self._by_column[item].items()
        ]

    @cached_property
    def _by_column(self) -> dict[str, dict[str, _InContrast]]:
        """DIF that the model declares in other words, as on center(age), counts with its term's first column."""
        effects = self.fit.effects
        columns = {
            (text, column): column if term.has_column(column) else next(iter(term.columns))
            for (text, column), term in {(each.term.text, each.column): each.term for each in effects}.items()
        }

        def in_contrast(name: str, own: np.ndarray) -> _InContrast:
            estimate = self._own(name, own)
            return _InContrast(own, estimate, self._small.for_residual_variance(effects[own[0]], estimate))

        found = {}
        for name, item in self._items.items():
            members = adjacency((columns[effects[at].term.text, effects[at].column], at) for at in item.effects)
            found[name] = {column: in_contrast(name, np.array(own)) for column, own in members.items()}
        return found

    def unshrunk(self) -> np.ndarray:
        """The vector in which each item has all the DIF that it shows against the others."""
        values = self._mean.copy()
        for effects, own, _ in (each for columns in self._by_column.values() for each in columns.values()):
            values[self.fit.first + effects] = own.axes @ own.estimate
        return self._given(values[None], self.fit.is_dif, 0 * values[None])[:, 0]

    def _own(self, name: str, effects: np.ndarray) -> Own:
        """What the data and the other items say about some of one item's effects, which are given no prior."""
        item = self._items[name]
        own = np.searchsorted(item.effects, effects)
        square = np.ix_(own, own)
        inverse = np.linalg.inv(item.spread[square])
        members, precision = [self.fit.effects[at] for at in effects], inverse - np.diag(1 / self._variances[effects])
        centring = _centring(members, np.diag(precision))
        sizes, axes = np.linalg.eigh(centring.T @ precision @ centring)
        sizes, axes = sizes[sizes > 1 / BROAD], axes[:, sizes > 1 / BROAD]
        influence, plain, df = inverse @ centring @ axes / sizes, np.diag(1 / sizes), np.inf
        variance = plain + axes.T @ item.change[square] @ axes + influence.T @ item.robust[square] @ influence
        if item.sums and len(sizes):
            df = item.sums._replace(sums=item.sums.sums[:, own] @ influence).df
        estimate = self._centre[self.fit.first + effects] @ influence + item.shift[own] @ axes
        found = Own(axes, estimate, variance, df, float(item.weights[own].mean()) if len(own) else 1.0)
        return self._small.floored(members, found, plain)

    def _given(self, values: np.ndarray, given: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Vectors [entry, point] with the `given` coordinates of `values` [point, coordinate], and the rest to suit."""
        fit, positions = self.fit, (values * given).T
        rest = Elimination(fit.information.among(~given).plus(fit.precisions(self._variances)[~given]))
        linear = (fit.linear[:, None] - fit.information @ positions)[~given]
        positions[~given] = rest.solve(linear) + rest.correlated(noise.T[~given])
        return fit.at(positions.T).T

    def draws(self, count: int) -> np.ndarray:
        rng = np.random.default_rng(0)
        values, given = np.zeros((count, len(self._mean))), np.r_[np.zeros(self.fit.first, bool), self.fit.silent]
        for each in self.contrasts:
            values[:, each.cells.positions], given[each.cells.positions] = each.draws(count, rng), True
        # Levels draw their anchors apart, so several could call an item clean that only one of them can. Where an item
        # still differs between the levels that may be its anchors, its levels are drawn together instead.
        sure = ((values != 0).mean(axis=0) > SURE)[self.fit.first :]
        for name, item in self._items.items():
            effects, own = self.item(name)
            of_levels = np.array([bool(each.term.reference_columns) for each in effects], bool)
            if of_levels.any() and own.test(free=sure[item.effects] | ~of_levels).p < CLEAR_DIF:
                given[self.fit.first + item.effects[of_levels & ~self.fit.silent[item.effects]]] = False
        return self._given(values, given, rng.normal(size=values.shape))

    def read(self, function: Function, columns: Sequence[str]) -> list[Reading]:
        values, jacobian = self.fit.slopes(function, self._mean)
        across = self._spread.solve(jacobian.T).T
        plain = (across * jacobian).sum(axis=1)
        variances = plain + (np.diag(self._excess(across.T)[0]) if self._meat else 0.0)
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
