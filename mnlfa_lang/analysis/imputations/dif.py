"""DIF over imputations. Each is analysed as if it were complete, and then the tests and estimates are pooled.

Without known anchors, each imputation weighs the sets of anchors for itself, so their disagreement widens the
intervals. One set of anchors is chosen once, by pooled tests.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.dif.candidates import Candidates, Effect
from mnlfa_lang.analysis.dif.effect_sizes import COLUMNS
from mnlfa_lang.analysis.dif.estimates import ItemContrast, Own
from mnlfa_lang.analysis.dif.findings import Findings, add_estimates
from mnlfa_lang.analysis.dif.flags import wald_tests
from mnlfa_lang.analysis.dif.impact_tables import Impact
from mnlfa_lang.analysis.dif.item_tests import ItemTester
from mnlfa_lang.analysis.dif.weak_levels import WeakLevels, weak_levels
from mnlfa_lang.engine.factory import likelihood_of
from mnlfa_lang.estimation.rubin import between_root, between_share, pooled_df
from mnlfa_lang.inference.designs.imputations import MeanLikelihood, pooled_diagnoses
from mnlfa_lang.inference.designs.pooled_tables import pooled_estimates
from mnlfa_lang.inference.designs.pooled_tests import pooled_chi_squares, pooled_ratio, wald_increase
from mnlfa_lang.inference.nested_tests import NOT_CONVERGED, Kind, Tester
from mnlfa_lang.inference.statistics import Test
from mnlfa_lang.inference.submodels import Names, Submodel
from mnlfa_lang.inference.tables import critical_value
from mnlfa_lang.progress import Advance


def weak_in_any(versions: Sequence[Candidates], with_priors: bool) -> WeakLevels:
    found = [weak_levels(each, with_priors) for each in versions]
    reasons = {column: reason for each in reversed(found) for column, reason in each.reasons.items()}
    return WeakLevels(reasons, frozenset().union(*(each.pooled for each in found)))


class PooledTester(Tester):
    """Its `models` are the first imputation's. Likelihood ratios are pooled by D4, and the other tests by D2."""

    def __init__(self, testers: Sequence[Tester]) -> None:
        super().__init__(testers[0].models, testers[0].scaling)
        self.testers, own = testers, self.models.likelihood
        # Each imputation's own model may be centred elsewhere.
        others = [likelihood_of(own.model, each.models.likelihood.sample, own.plan) for each in testers[1:]]
        self._stacked, self._maxima = MeanLikelihood([own, *others]), dict[Names, float]()

    def test(self, kind: Kind, small: Names, large: Names, near: Submodel) -> Test:
        starts = [each.models.fit(near.free, each.models.base) for each in self.testers]
        tests = [each.test(kind, small, large, start) for each, start in zip(self.testers, starts)]
        if kind != "lrt" or any(np.isnan(each.p) for each in tests):
            return pooled_chi_squares(tests)
        fits = [[each.models.fit(free, start) for free in (small, large)] for each, start in zip(self.testers, starts)]
        ratios = np.array([max(2 * (wider.loglik - narrower.loglik), 0.0) for narrower, wider in fits])
        stacked = 2 * (self._maximum(fits[0][1]) - self._maximum(fits[0][0]))
        if np.isnan(stacked):
            return Test(np.nan, tests[0].df, np.nan, kind, note=NOT_CONVERGED)
        factor = np.mean([ratio / each.chisq for ratio, each in zip(ratios, tests) if each.chisq > 0] or [1.0])
        design_df = self.models.likelihood.sample.design_df
        return pooled_ratio(ratios.mean(), stacked, tests[0].df, len(tests), float(factor), design_df)

    def _maximum(self, near: Submodel) -> float:
        if near.free not in self._maxima:
            self._maxima[near.free] = self._stacked.maximum(near.vector, self.models.frame(near.free)[1])
        return self._maxima[near.free]


def item_tester(versions: Sequence[Candidates], kind: Kind, advance: Advance) -> ItemTester:
    testers = [each.tester() for each in versions]
    return ItemTester(versions[0], kind, advance, PooledTester(testers) if len(testers) > 1 else testers[0])


def given_anchors(found: Findings, tester: ItemTester, versions: Sequence[Candidates]) -> list[Findings]:
    """Each imputation's estimates, beside the pooled tests. `found` has the first one's."""
    every = [found]
    others = tester.tester.testers[1:] if isinstance(tester.tester, PooledTester) else ()
    for candidates, own in zip(versions[1:], others):
        every.append(Findings(own.models, own.models.diagnoses, found.tests, anchors=found.anchors))
        every[-1].diagnoses += [each for each in found.diagnoses if each not in tester.models.diagnoses]
        if own.models.base.converged and found.tests:
            add_estimates(every[-1], ItemTester(candidates, tester.kind, tester.advance, own))
    return every


def pooled_findings(every: Sequence[Findings], by_wald: bool) -> Findings:
    """Only the tests and cells are pooled here. With `by_wald` the items' tests follow from their estimates."""
    if len(every) == 1:
        return every[0]
    found = replace(every[0], diagnoses=list(pooled_diagnoses([each.diagnoses for each in every])))
    estimates = [each.estimates for each in every if each.estimates]
    if len(estimates) < len(every):
        tests = {} if by_wald else found.tests
        return replace(found, tests=tests, cells={item: [] for item in tests}, estimates=None, vectors=dict)
    found.cells = {item: _pooled_cells([each.cells[item] for each in every]) for item in found.cells}
    if by_wald:
        effects = {item: _pooled_effects([each.item(item) for each in estimates]) for item in found.tests}
        found.tests = {item: wald_tests(*own, found.cells[item]) for item, own in effects.items()}
    return found


def _pooled_effects(every: Sequence[tuple[list[Effect], Own]]) -> tuple[list[Effect], Own]:
    """Of the effects that every imputation has."""
    positions = [{effect.name: at for at, effect in enumerate(effects)} for effects, _ in every]
    shared = [effect for effect in every[0][0] if all(effect.name in each for each in positions)]
    owns = [own._replace(axes=own.axes[[at[each.name] for each in shared]]) for at, (_, own) in zip(positions, every)]
    return shared, _pooled_own(owns)


def _pooled_own(owns: Sequence[Own]) -> Own:
    """D1, along the axes about which every imputation says something."""
    rank = min(min(each.axes.shape) for each in owns)
    axes = np.linalg.svd(np.hstack([each.axes for each in owns]))[0][:, :rank]
    turns = [axes.T @ each.axes for each in owns]
    estimates = np.array([turn @ each.estimate for turn, each in zip(turns, owns)]).T
    within = np.mean([turn @ each.variance @ turn.T for turn, each in zip(turns, owns)], axis=0)
    added = np.mean([np.dot(turn, each.added) @ turn.T for turn, each in zip(turns, owns)], axis=0)
    increase, between_df = 0.0, np.inf
    if rank and np.linalg.eigvalsh(within)[0] > 0:
        increase, between_df = wald_increase(within, between_root(estimates), len(owns))
    df, weight = (float(np.mean(each)) for each in zip(*((own.df, own.weight) for own in owns)))
    return Own(axes, estimates.mean(axis=1), within * (1 + increase), df, weight, between_df, added * (1 + increase))


def _pooled_cells(every: Sequence[Sequence[ItemContrast]]) -> list[ItemContrast]:
    by_column, cells = [{cell.column: cell for cell in own} for own in every], []
    for first in (cell for cell in every[0] if all(cell.column in each for each in by_column)):
        alike = [each[first.column] for each in by_column]
        effects, own = _pooled_effects([(list(cell.effects), cell.own) for cell in alike])
        cells.append(ItemContrast.of(effects or first.effects, first.column, own) if effects else first)
    return cells


def pooled_impact(every: Sequence[Impact]) -> Impact:
    """Rival anchors are reported where at least half of the imputations have them, as the first of those has them."""
    if len(every) < 2:
        return every[0] if every else Impact.none()

    def pooled(tables: Sequence[pd.DataFrame], *keys: str) -> pd.DataFrame:
        first, columns = _aligned(tables, ["name", *keys])
        est, se = columns["est"], pooled_estimates(columns["est"], columns["se"], None).se
        lower, upper = _pooled_interval(est, columns["lower"], columns["upper"])
        return first.assign(est=est.mean(axis=0), se=se, lower=lower, upper=upper)

    with_rivals = [each.rivals for each in every if len(each.rivals)]
    return Impact(
        effects=pooled([each.effects for each in every]),
        levels=pooled([each.levels for each in every]),
        rivals=with_rivals[0] if 2 * len(with_rivals) >= len(every) else every[0].rivals[:0],
        implied=pooled([each.implied for each in every], "anchor"),
    )


def pooled_sizes(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    if len(tables) == 1:
        return tables[0]
    first, columns = _aligned(tables, COLUMNS[:3])
    pooled = {name: columns[name].mean(axis=0) for name in COLUMNS[3:]}
    for name, least in (("signed", -np.inf), ("d_macs", 0.0)):
        lower, upper = _pooled_interval(columns[name], columns[f"{name}_lower"], columns[f"{name}_upper"])
        pooled |= {f"{name}_lower": np.maximum(lower, least), f"{name}_upper": upper}
    return first.assign(**pooled).reset_index(drop=True)


def _aligned(tables: Sequence[pd.DataFrame], keys: list[str]) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """The first table's rows that all have, and each other column as [imputation, row]."""
    places = [{key: at for at, key in enumerate(each[keys].itertuples(index=False))} for each in tables]
    shared = [key for key in places[0] if all(key in each for each in places)]
    tables = [table.iloc[[own[key] for key in shared]] for table, own in zip(tables, places)]
    names = [name for name in tables[0] if name not in keys]
    return tables[0], {name: np.array([each[name].to_numpy(float) for each in tables]) for name in names}


def _pooled_interval(est: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rubin's rules on each side of a 95% interval [imputation, quantity], which need not be symmetric."""
    between, normal = (between_root(est.T) ** 2).sum(axis=1), critical_value(0.95)

    def reach(limit: np.ndarray) -> np.ndarray:
        total = (((limit - est) / normal) ** 2).mean(axis=0) + between
        return critical_value(0.95, pooled_df(between_share(between, total), len(est) - 1, None)) * np.sqrt(total)

    return est.mean(axis=0) - reach(lower), est.mean(axis=0) + reach(upper)
