"""Levels of a covariate that cannot bear tests of their own, found before any fit so that they spoil no other."""

import itertools
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from mnlfa_lang.analysis.dif.candidates import Candidates, Effect
from mnlfa_lang.analysis.dif.moderators import Moderator
from mnlfa_lang.errors import Diagnosis, DiagnosisKind, caution, listing

FEW_ROWS = 10
FEW_ROWS_FOR_ML = 30  # with categorical items; in a smaller level, some estimate is nearly always infinite
SEPARATED = "everyone in it gave the same answers"
UNLINKED = "it shares no item with another level"


class WeakLevels(NamedTuple):
    """`reasons` are by design column. `pooled` are the effects that a model without priors has to do without."""

    reasons: dict[str, str]
    pooled: frozenset[str]

    def diagnoses(self) -> list[Diagnosis]:
        named = "; ".join(f"{column} ({reason})" for column, reason in self.reasons.items())
        remedy = "Any other levels' tests stand. To test these too, merge them with similar levels."
        return [caution(DiagnosisKind.WEAK_LEVELS, f"DIF was not tested in {named}", remedy)] * bool(named)


def weak_levels(candidates: Candidates, with_priors: bool) -> WeakLevels:
    model, sample = candidates.model, candidates.sample
    categorical = any(item.traits.categorical for item in model.items)
    fewest = FEW_ROWS_FOR_ML if categorical and not with_priors else FEW_ROWS
    scales = [
        {copy for name in names for copy in candidates.copies_of(name)} for names in candidates.indicators.values()
    ]
    answers = [sample.responses[[item.name in names for item in model.items]] for names in scales]

    def one_cluster(rows: np.ndarray) -> bool:
        return sample.clusters is not None and not np.ptp(sample.clusters[rows])

    def unlinked(rows: np.ndarray) -> bool:
        seen = [[~np.isnan(each[:, side]).all(axis=1) for side in (rows, ~rows)] for each in answers]
        return not any((here & elsewhere).any() for here, elsewhere in seen)

    def reason(rows: np.ndarray) -> str:
        spreads = [np.fmax.reduce(each[:, rows], axis=1) - np.fmin.reduce(each[:, rows], axis=1) for each in answers]
        if categorical and any((each == 0).any() and not (each > 0).any() for each in spreads):
            return SEPARATED
        if unlinked(rows):
            return UNLINKED
        count = int(rows.sum())
        return f"{count} row{'s' * (count > 1)}" if count < fewest else "one cluster" * one_cluster(rows)

    reasons, pooled_with = dict[str, str](), dict[str, str]()
    of_people = (each.term for each in candidates.effects if not (each.term.latent or each.term.is_time))
    for term in {term.text: term for term in of_people}.values():
        columns = term.columns | term.reference_columns
        design = sample.covariates.design(list(columns.values()))
        present = dict(zip(columns, design != 0))
        if not term.reference_columns:
            if any(len(np.unique(column)) > 2 for column in design):
                continue  # 0 is no level of a continuous term
            sides = ((name, side) for name, rows in present.items() for side in (rows, ~rows) if side.sum() > 1)
            reasons |= {name: "one cluster" for name, side in sides if term.is_main and one_cluster(side)}
            reasons |= {name: UNLINKED for name, rows in present.items() if not rows.all() and unlinked(rows)}
            continue
        found = {name: why for name, rows in present.items() if rows.any() and (why := reason(rows))}
        reasons |= found
        # The reference level has no effects of its own to give up, so the largest sound level joins it.
        sound = sorted((name for name in term.columns if name not in found), key=lambda name: -present[name].sum())
        pooled_with |= {name: found[each] for each in term.reference_columns if each in found for name in sound[:1]}

    with_own_reference = {
        each.slot for each in candidates.effects if each.column in reasons and each.term.is_reference(each.column)
    }

    def is_pooled(effect: Effect) -> bool:
        why = reasons.get(effect.column) or (effect.slot not in with_own_reference and pooled_with.get(effect.column))
        keeps_mean = effect.role == "impact" and effect.slot.kind == "intercept" and why not in (SEPARATED, UNLINKED)
        return bool(why) and not (keeps_mean or effect.declared)

    return WeakLevels(reasons, frozenset(each.name for each in candidates.effects if is_pooled(each)))


def against_untested(terms: Iterable[Moderator], untested: Collection[str]) -> set[str]:
    """The columns whose reference level is untested, so that nothing is known of their difference from it."""
    return {column for term in terms if term.reference_columns.keys() & untested for column in term.columns}


def without_unbounded(candidates: Candidates) -> tuple[Candidates, list[Diagnosis]]:
    """Where a continuous item is constant in a level, the effects on its residual variance have no maximum."""
    responses = candidates.sample.by_item(candidates.model)
    residual, constant = [each for each in candidates.effects if each.role == "residual"], {}
    for term in {each.term.text: each.term for each in residual}.values():
        columns = term.columns | term.reference_columns
        levels = list(zip(columns, candidates.sample.covariates.design(list(columns.values())) != 0))
        levels += [] if term.reference_columns else [(f"the reference level of {term.text}", ~levels[0][1])]
        for item, (name, rows) in itertools.product({each.slot.target for each in residual}, levels):
            if (seen := responses[item][rows & ~np.isnan(responses[item])]).size >= FEW_ROWS and not np.ptp(seen):
                constant[item] = f"{item} has one value in {name}"
    remedy = "If it was not given there, make those values missing."
    found = [caution(DiagnosisKind.WEAK_LEVELS, listing(sorted(constant.values())), remedy)]
    return candidates.without({each.name for each in residual if each.slot.target in constant}), found * bool(constant)
