"""The parameters and fixed values that a model gets without writing them, as in lavaan's sem()."""

import itertools

from mnlfa_lang.ir.model import Slot
from mnlfa_lang.ir.statements import Draft, Statements


def add_defaults(statements: Statements) -> None:
    scope, items = statements.scope, statements.items

    def default(slot: Slot) -> Draft:
        return statements.declare(slot, None, written=False)

    indicators: dict[str, list[str]] = {factor: [] for factor in scope.factors}
    for slot, term in statements.drafts:
        if slot.kind == "loading" and not term:
            indicators[slot.sources[0]].append(slot.target)

    for item in items.values():
        for slot in [Slot("intercept", item.name)] * (not item.traits.categorical) + item.extra_slots:
            default(slot)
    for factor, (first, *others) in indicators.items():
        mean, variance = default(Slot("intercept", factor)), default(Slot("variance", factor))
        mean.default = None if mean.written else 0.0
        (variance if scope.options.std_lv else default(Slot("loading", first, (factor,)))).default = 1.0
        if not others and first in items and items[first].normal and statements.measures[first] == [factor]:
            residual = default(Slot("variance", first))
            residual.default = None if residual.written else 0.0

    for members in _covarying(statements):
        for first, second in itertools.combinations(members, 2):
            default(statements.covariance(first, second))


def _covarying(statements: Statements) -> list[list[str]]:
    """The sets of variables within which every pair covaries."""
    regressions = [
        slot
        for slot, term in statements.drafts
        if slot.kind in ("path", "product") or (slot.kind == "intercept" and term)
    ]
    regressed = {slot.target for slot in regressions}
    endogenous = {slot.target for slot in regressions if slot.sources}
    predicting = {source for slot in regressions for source in slot.sources} | set(statements.scope.covariates)
    factors = [factor for factor in statements.scope.factors if factor not in statements.measures]
    outcomes = [name for name, item in statements.items.items() if item.may_covary and name not in statements.measures]
    return [
        # Unlike lavaan, this keeps a factor that is regressed on covariates alone: impact never removes a correlation.
        [factor for factor in factors if factor not in endogenous],
        [name for name in (*factors, *outcomes) if name in regressed and name not in predicting],
    ]
