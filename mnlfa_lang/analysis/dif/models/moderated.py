"""The largest moderated model: the user's, with every item's DIF and the impact that could be mistaken for it."""

from collections.abc import Callable, Sequence

import msgspec

from mnlfa_lang.analysis.dif.candidates import DIF_ROLES, Candidates, Effect, Role
from mnlfa_lang.analysis.dif.moderators import Moderator, check_varying
from mnlfa_lang.analysis.impact import (
    fixed_at_zero,
    location_slots,
    mean_carriers,
    moderation,
    refuse_factors_between,
    structural_slots,
    varying_factors,
)
from mnlfa_lang.data.compression import independent_columns, triangular_root
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.data.units import differs
from mnlfa_lang.errors import ModelError, OptionError
from mnlfa_lang.inference.nesting import row_key
from mnlfa_lang.ir.expression import leaves
from mnlfa_lang.ir.graph import adjacency
from mnlfa_lang.ir.model import Model, Slot
from mnlfa_lang.ir.validation import item_loadings
from mnlfa_lang.syntax.formatter import quote

Extend = Callable[[str], tuple[Model, Sample]]  # the user's model with further statements


def studied_indicators(model: Model, terms: Sequence[Moderator]) -> dict[str, list[str]]:
    violators = {name for term in terms if term.latent for name in term.covariates}
    factors = set(model.constructs) - violators
    found = adjacency((slot.sources[0], slot.target) for slot in item_loadings(model) if slot.sources[0] in factors)
    if not found:
        raise ModelError("DIF needs a factor with items", "Add a statement such as `f =~ y1 + y2 + y3`.")
    return found


def moderated_candidates(
    model: Model, terms: Sequence[Moderator], extend: Extend, variances: bool, correlations: bool, every_level: bool
) -> Candidates:
    """Every item's intercept and loadings on every term, beside the impact that could be mistaken for that.

    With `every_level`, the reference level of a categorical covariate has DIF of its own too.
    """
    refuse_factors_between(model, "DIF testing")
    indicators = studied_indicators(model, terms)
    observed = [term for term in terms if not term.latent]
    if variances and len(observed) < len(terms):
        raise OptionError("a factor cannot moderate variances", "For DIF by a factor, use the method lms.")
    items = list(dict.fromkeys(name for names in indicators.values() for name in names))
    zero = fixed_at_zero(model)
    varying = [slot for slot in model.slots if slot.kind in ("variance", "covariance") and slot not in zero]

    measured = [*indicators, *(name for term in terms if term.latent for name in term.covariates)]
    means = {
        term.text: [Slot("intercept", name) for name in mean_carriers(model, measured, term.covariates)]
        for term in observed
    }
    roles: dict[Slot, Role] = {}
    for slot in varying if variances else ():
        if slot.kind == "variance" and slot.target in (*varying_factors(model), *items):
            roles[slot] = "impact" if slot.target in model.factors else "residual"
        elif correlations and indicators.keys() >= set(slot.variables):
            roles[slot] = "correlation"
    roles |= {slot: "impact" for slot in structural_slots(model) if variances or slot.kind == "intercept"}
    roles |= {Slot("intercept", name): "uniform" for name in items}
    roles |= {Slot("loading", name, (f,)): "nonuniform" for f, names in indicators.items() for name in names}
    lines = [line for text, slots in means.items() for line in moderation(slots, text)]
    for is_shared, own in ((False, observed), (True, _of_units(model, observed, extend, lines))):
        slots = [slot for slot in roles if (slot.target in model.shared) == is_shared]
        lines += moderation(slots, " + ".join(term.text for term in own)) if own else []
    if every_level and (references := [column for term in observed for column in term.reference_columns]):
        lines += moderation([slot for slot, role in roles.items() if role in DIF_ROLES], " + ".join(references))
    roles |= {slot: "impact" for slots in means.values() for slot in slots}

    by_factor: dict[object, tuple[Role, Moderator]] = {}
    for term in (term for term in terms if term.latent):
        for factor, names in indicators.items():
            lines.append(f"{' + '.join(map(quote, names))} ~ {term.text} + {quote(factor)}:{term.text}")
            by_factor |= {(name, frozenset(term.covariates)): ("uniform", term) for name in names}
            by_factor |= {(name, frozenset([factor, *term.covariates])): ("nonuniform", term) for name in names}

    largest, sample = extend("\n".join(lines))
    check_varying(observed, sample.covariates)
    covariates = {term.name: {leaf.name for leaf in leaves(term.expression)} for term in largest.terms}

    def part_of(slot: Slot, column: str) -> tuple[Role, Moderator] | None:
        """The user's own DIF by a covariate counts however it is written, as center(age) or in a spline."""
        if not column:
            return by_factor.get((slot.target, frozenset(slot.sources)))
        related = [term for term in observed if covariates[column].intersection(term.covariates)]
        term = max(related, key=lambda term: term.has_column(column), default=None)
        return (roles[slot], term) if term and slot in roles else None

    effects = optional_effects(model, largest, part_of)
    largest, tied = _tied_like_intercepts(largest, effects)
    optional = {effect.name for effect in effects}
    held = frozenset(
        row.slot.target
        for row in largest.parameters
        if row.slot and row.value != 0 and row.name not in optional
        if (part := part_of(row.slot, row.term)) and part[0] in DIF_ROLES
    )
    found = Candidates(largest, sample, effects, indicators, "mlr" if model.options.robust else "none", held, tied)
    return found.without(spanned) if (spanned := _spanned_impact(model, found)) else found


def _spanned_impact(model: Model, candidates: Candidates) -> set[str]:
    """The added effects that the user's own can make already, as a spline of age can a straight line."""
    free = (row for row in model.parameters if row.term and row.free is not None)
    own = adjacency(((row.slot, row.group), row.term) for row in free)

    def is_spanned(effect: Effect) -> bool:
        terms = ["", *own[effect.slot, effect.group]]
        columns = [
            *(model.design_column(term, None) for term in terms),
            candidates.model.design_column(effect.column, None),
        ]
        if not {*leaves(columns[-1])} <= {leaf for column in columns[:-1] for leaf in leaves(column)}:
            return False
        return not independent_columns(triangular_root(candidates.sample.covariates.design(columns).T))[-1]

    added = (each for each in candidates.effects if each.role not in DIF_ROLES and (each.slot, each.group) in own)
    return {each.name for each in added if is_spanned(each)}


def _of_units(model: Model, terms: Sequence[Moderator], extend: Extend, lines: list[str]) -> list[Moderator]:
    """The terms that can moderate level 2, as a unit has one value of each. `lines` put them all in the model."""
    sample = extend("\n".join(lines))[1] if model.nesting else None
    if sample is None or sample.units is None:
        return []
    varying = {name for name, values in sample.covariates.values.items() if differs(values, sample.units).any()}
    return [term for term in terms if varying.isdisjoint(term.covariates)]


def _tied_like_intercepts(largest: Model, effects: Sequence[Effect]) -> tuple[Model, frozenset[Slot]]:
    """Where groups share an item's intercept, an effect for each would take their difference for a covariate's."""
    if not largest.group or "regressions" in largest.options.equal:
        return largest, frozenset()
    baselines = adjacency((row.slot, (row.free, row.value, row.formula)) for row in largest.parameters if not row.term)
    tied = frozenset(
        Slot("intercept", item.name) for item in largest.items if len(set(baselines[location_slots(item)[0]])) == 1
    )
    names = {effect.name for effect in effects if effect.slot in tied and not effect.declared}
    first = {(row.slot, row.term): row.free for row in reversed(largest.parameters)}
    rows = (
        msgspec.structs.replace(row, free=first[row.slot, row.term]) if row.name in names else row
        for row in largest.parameters
    )
    return msgspec.structs.replace(largest, parameters=tuple(rows)), tied


def optional_effects(
    model: Model, largest: Model, part_of: Callable[[Slot, str], tuple[Role, Moderator] | None]
) -> tuple[Effect, ...]:
    """The user's impact always stays, as does DIF that the user has labelled, since something may depend on it."""
    declared = {row_key(row) for row in model.parameters}
    labelled = {row.free for row in largest.parameters if row.labels}
    effects = []
    for row in largest.parameters:
        if row.slot and row.free is not None and row.free not in labelled and (part := part_of(row.slot, row.term)):
            effect = Effect(row.name, part[0], row.slot, part[1], row.term, row_key(row) in declared, row.group)
            if effect.role in DIF_ROLES or not effect.declared:
                effects.append(effect)
    return tuple(sorted(effects, key=lambda effect: not effect.declared))  # of two that say the same, the first stays
