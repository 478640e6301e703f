"""Estimates on a scale that is taken as known: that of given anchors, or of alignment."""

from collections.abc import Sequence

import numpy as np

from mnlfa_lang.analysis.dif.candidates import DIF_ROLES, Candidates, Effect
from mnlfa_lang.analysis.dif.effect_units import by_entry, standardised
from mnlfa_lang.analysis.dif.estimates import Function, ItemContrast, OverSets, Own, Reading, t_stretch
from mnlfa_lang.analysis.dif.item_tests import CLEAR_DIF
from mnlfa_lang.analysis.dif.small_levels import SmallLevels
from mnlfa_lang.estimation.covariance import ClusterScores, sandwich
from mnlfa_lang.estimation.optimizers.constrained import slopes
from mnlfa_lang.inference.statistics import FLAT
from mnlfa_lang.inference.submodels import Submodel, Submodels

VAGUE = 4.0  # the variance of a standardised effect about which the data say nothing


def robust_root(root: np.ndarray, by_cluster: ClusterScores | None, meat: Function | None) -> np.ndarray:
    """From that of the plain covariance matrix. `meat` gives the scores' covariance along some directions."""
    if by_cluster:
        return root @ by_cluster.along(root).sums.T
    return sandwich(root, meat(root)) if meat else root


class OneScale:
    """The estimates are normal about `vector`, with errors that are `root` [entry, axis] times independent ones.

    With clusters, `root` has a column for each, and `leverage` their leverages. `small` corrects the tests for small
    levels, and needs the `plain` root too if the other is robust.
    """

    def __init__(
        self,
        models: Submodels,
        effects: Sequence[Effect],
        vector: np.ndarray,
        root: np.ndarray,
        leverage: np.ndarray | None,
        small: SmallLevels,
        plain: np.ndarray | None,
    ) -> None:
        self.models, self.vector, self._root, self._leverage = models, vector, root, leverage
        self._effects = by_entry(models, [each for each in effects if each.role in DIF_ROLES])
        readings = standardised(models, self._effects, effects)[1]
        self._parts = readings @ np.c_[vector, root, root[:, :0] if plain is None else plain]  # [effect, ...]
        self._errors, self._small = slice(1, 1 + root.shape[1]), small
        self._cells: dict[str, list[ItemContrast]] = {}

    @classmethod
    def of(cls, models: Submodels, candidates: Candidates, fit: Submodel) -> "OneScale":
        (sizes, directions), axes = fit.spectrum("observed"), models.axes(fit.free, fit.vector)
        plain = axes @ directions / np.sqrt(np.maximum(np.abs(sizes), FLAT * sizes[-1]))
        by_cluster = fit.by_cluster() if models.likelihood.sample.is_clustered else None
        meat = None if candidates.scaling == "none" else lambda along: along.T @ fit.meat() @ along
        root = models.basis @ robust_root(plain, by_cluster, meat)
        free = [each for each in candidates.effects if each.name in fit.free]
        leverage = by_cluster.leverage if by_cluster else None
        return cls(
            models, free, fit.vector, root, leverage, SmallLevels(candidates), models.basis @ plain if meat else None
        )

    def item(self, name: str) -> tuple[list[Effect], Own]:
        own = [at for at, each in enumerate(self._effects) if each.slot.target == name]
        effects, found = [self._effects[at] for at in own], self._own(self._parts[own])
        for cell in self.cells(name):
            # The reference level's noise is in every other level's effects.
            bears = [each.contrast == cell.column or cell.column in each.term.reference_columns for each in effects]
            same = [[each.role == other.role for other in cell.effects] for each in effects]
            axes = np.array(bears)[:, None] * same @ cell.own.axes
            found = found.with_added(np.dot(axes, cell.own.added) @ axes.T)
        return effects, found

    def cells(self, item: str) -> list[ItemContrast]:
        if item in self._cells:
            return self._cells[item]
        by_term: dict[str, dict[str, list[int]]] = {}
        for at, each in sorted(enumerate(self._effects), key=lambda pair: (pair[1].role, pair[1].name)):
            if each.slot.target == item:
                by_term.setdefault(each.term.text, {}).setdefault(each.contrast, []).append(at)
        self._cells[item] = [cell for members in by_term.values() for cell in self._term_cells(members)]
        return self._cells[item]

    def _term_cells(self, members: dict[str, list[int]]) -> list[ItemContrast]:
        """As Asparouhov and Muthén do, a level is compared with those that are left once the clearly odd are out."""
        effects = {column: [self._effects[at] for at in own] for column, own in members.items()}
        parts = {column: self._parts[own] for column, own in members.items()}
        first, shapes = next(iter(effects.values())), {part.shape for part in parts.values()}
        if not (first[0].term.is_main and first[0].term.reference_columns and len(shapes) == 1 < len(parts)):
            return [self._cell(effects[name], name, part) for name, part in parts.items()]
        parts = {next(iter(first[0].term.reference_columns)): np.zeros(shapes.pop())} | parts
        stacked, invariant = np.array(list(parts.values())), np.ones(len(parts), bool)
        weights = 1 / ((stacked - np.median(stacked, axis=0))[:, :, self._errors] ** 2).sum(axis=(1, 2)).clip(min=1e-12)
        while True:
            others = weights * invariant * (1 - np.eye(len(parts)))
            differences = stacked - np.tensordot(others / others.sum(axis=1, keepdims=True), stacked, 1)
            cells = [self._cell(first, name, part) for name, part in zip(parts, differences)]
            p = np.where(invariant, np.nan_to_num([cell.test.p for cell in cells], nan=1), 1)
            if p.min() > CLEAR_DIF or invariant.sum() <= 2:
                return cells
            invariant[np.lexsort([-np.array([cell.test.chisq for cell in cells]), p])[0]] = False

    def _cell(self, effects: list[Effect], column: str, part: np.ndarray) -> ItemContrast:
        own = self._own(part)
        of_level = [each._replace(column=column) for each in effects]
        plain = own.axes.T @ part[:, self._errors.stop :]
        own = self._small.floored(of_level, own, plain @ plain.T)
        own = own.with_added(self._small.for_residual_variance(of_level[0], own))
        return ItemContrast.of(effects, column, own)

    def _own(self, part: np.ndarray) -> Own:
        sizes, errors = part[:, 0], part[:, self._errors]
        variances, axes = np.linalg.eigh(errors @ errors.T)
        kept, df = (variances > 1e-12) & (variances < VAGUE), np.inf
        if self._leverage is not None and kept.any():
            df = ClusterScores(errors.T @ axes[:, kept], self._leverage).df
        return Own(axes[:, kept], sizes @ axes[:, kept], np.diag(variances[kept]), df)

    def read(self, function: Function, columns: Sequence[str]) -> list[Reading]:
        lengths = np.maximum(np.linalg.norm(self._root, axis=0), 1.0)  # a step along a flat axis has to stay short
        values, errors = slopes(function, self.vector, self._root / lengths)
        scores = None if self._leverage is None else ClusterScores(np.eye(len(self._leverage)), self._leverage)
        sds = [np.linalg.norm(each) * t_stretch(scores, each) for each in errors * lengths]
        return [Reading(OverSets.normal(value, float(sd)), {}, {}) for value, sd in zip(values, sds)]

    def draws(self, count: int) -> np.ndarray:
        return self.vector[:, None] + self._root @ np.random.default_rng(0).normal(size=(self._root.shape[1], count))
