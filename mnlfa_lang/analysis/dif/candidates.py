"""The largest model of a DIF analysis, and the part that each of its optional effects plays."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import msgspec
import numpy as np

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
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.data.units import differs
from mnlfa_lang.errors import Diagnosis, DiagnosisKind, ModelError, OptionError, caution, listing
from mnlfa_lang.estimation.blocks.by_level import Levels
from mnlfa_lang.estimation.origin import FAR
from mnlfa_lang.inference.nested_tests import Scaling, Tester
from mnlfa_lang.inference.nesting import row_key
from mnlfa_lang.inference.submodels import Names, Submodels
from mnlfa_lang.inference.tables import left_side
from mnlfa_lang.ir.expression import leaves
from mnlfa_lang.ir.graph import adjacency, components
from mnlfa_lang.ir.model import Model, Parameter, Slot
from mnlfa_lang.ir.priors.assignment import without_priors
from mnlfa_lang.ir.validation import active_slots, item_loadings
from mnlfa_lang.syntax.formatter import quote

Role = Literal["impact", "residual", "correlation", "uniform", "nonuniform"]
Extend = Callable[[str], tuple[Model, Sample]]  # the user's model with further statements

DIF_ROLES: tuple[Role, ...] = ("uniform", "nonuniform")
PER_STATEMENT = 6
TITLES = {
    "impact": "Impact: the factors' means and variances",
    "correlation": "The factors' correlations",
    "residual": "Residual variances",
    "uniform": "Intercept DIF",
    "nonuniform": "Loading DIF",
}


class Effect(NamedTuple):
    """One row of the largest model. It is `declared` if the user's own model has it.

    DIF over time has the `slot` of the item's first copy, whichever copy the row is of.
    """

    name: str
    role: Role
    slot: Slot
    term: Moderator
    column: str
    declared: bool
    group: str | None

    @property
    def contrast(self) -> str:
        """Its design column, or the factor that moderates it."""
        return self.column or self.term.text

    def needs(self, lower: Effect) -> bool:
        """Without its lower terms, or a loading's without the intercept's, an effect would depend on where 0 is."""
        same_item = (self.role, lower.role, self.slot.target) == ("nonuniform", "uniform", lower.slot.target)
        if self.term.text == lower.term.text:
            return same_item and (self.column == lower.column or self.declared)
        return (same_item or self.slot == lower.slot) and self.term.contains(lower.term)


@dataclass(frozen=True)
class Candidates:
    model: Model
    sample: Sample
    effects: tuple[Effect, ...]
    indicators: dict[str, list[str]]  # the studied items of each factor
    scaling: Scaling
    held: frozenset[str] = frozenset()  # the items with DIF that the user has labelled or fixed, which always stays
    tied: frozenset[Slot] = frozenset()  # those whose effects are the same in every group, or in every copy
    copies: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of items and factors over time, by the first
    with_priors: frozenset[str] = frozenset()  # the rows that keep the user's priors, which would bias most tests

    @property
    def items(self) -> list[str]:
        studied = {name for names in self.indicators.values() for name in names}
        return [item.name for item in self.model.items if item.name in studied]

    @property
    def declared(self) -> Names:
        return frozenset(effect.name for effect in self.effects if effect.declared)

    def copies_of(self, name: str) -> Sequence[str]:
        return self.copies.get(name, (name,))

    def every_copy(self, slot: Slot) -> list[Slot]:
        """Of an intercept or a loading."""
        variables = zip(*map(self.copies_of, slot.variables))
        return [Slot(slot.kind, target, tuple(sources)) for target, *sources in variables]

    @property
    def by_wave(self) -> dict[str, list[str]]:
        """`indicators`, with every copy of each factor and item."""
        return {
            wave: list(items)
            for factor, names in self.indicators.items()
            for wave, items in zip(self.copies_of(factor), zip(*map(self.copies_of, names)))
        }

    @property
    def time_columns(self) -> dict[str, str]:
        """The design column that stands for each copy's wave."""
        time = next((each.term.text for each in self.effects if each.term.is_time), None)
        copies = self.copies.values() if time else ()
        known = set(self.model.variables)
        return {name: f"{time}[{wave}]" for names in copies for wave, name in enumerate(names, 1) if name in known}

    def names(self, roles: Collection[Role] = DIF_ROLES, item: str | None = None) -> list[str]:
        chosen = (each for role in roles for each in self.effects if each.role == role)
        return [each.name for each in chosen if item is None or each.slot.target == item]

    def with_dif(self, free: Collection[str]) -> list[str]:
        found = {each.slot.target for each in self.effects if each.role in DIF_ROLES and each.name in free}
        return [item for item in self.items if item in found | self.held]

    def least_anchors(self, factor: str) -> int:
        return 2 if len(self.indicators[factor]) > 2 else 1

    def undecidable(self, flagged: Collection[str]) -> list[Diagnosis]:
        remedy = "The data cannot tell which of the two has it. Add items, or name an anchor that you trust."
        return [
            caution(DiagnosisKind.FEW_ANCHORS, f"{factor} has DIF between its only items, {listing(names)}", remedy)
            for factor, names in self.indicators.items()
            if len(names) == 2 and set(names) & set(flagged)
        ]

    def first_effects(self) -> list[str]:
        """The declared DIF and the impact."""
        return [*sorted(self.declared), *self.names(("impact", "residual"))]

    def submodels(
        self, first: Iterable[str] | None = None, far: float = FAR, levels: Levels | None = None
    ) -> Submodels:
        """Their base model has the rows in `first`: by default `first_effects`."""
        first = self.first_effects() if first is None else first
        optional = frozenset(effect.name for effect in self.effects)
        model = without_priors(self.model, keep=lambda row: row.name in self.with_priors)
        return Submodels(model, self.sample, optional, first, far, levels)

    def tester(self, first: Iterable[str] | None = None) -> Tester:
        return Tester(self.submodels(first), self.scaling)

    def steadied(self) -> Candidates | None:
        """With the user's priors on all but the effects that are tested, if there are any."""
        rows = (
            row for row in self.model.parameters if row.has_own_prior and row.prior and row.prior.family != "sparse"
        )
        names = frozenset(row.name for row in rows).difference(effect.name for effect in self.effects)
        return replace(self, with_priors=names) if names else None

    def only(self, names: Collection[str]) -> Candidates:
        return self.without({effect.name for effect in self.effects}.difference(names))

    def without(self, names: Collection[str]) -> Candidates:
        return self._with_rows(lambda row: row.name not in names, self.model)

    def parts(self) -> list[Candidates]:
        """Each factor alone, or with those that share its items. A model with other links is left whole."""
        model, slots = self.model, active_slots(self.model)
        between_factors = [slot for slot in slots if slot.kind == "covariance" and slot.target in model.factors]
        links = [(slot.target, name) for slot in slots if slot not in between_factors for name in slot.variables]
        parts = components([*model.factors, *(item.name for item in model.items)], links)
        home = {name: at for at, part in enumerate(parts) for name in part}
        tied = {(row.free, home[row.slot.target]) for row in model.parameters if row.slot and row.free is not None}
        separable = len(tied) == len({free for free, _ in tied}) and not (model.formulas or model.constraints)
        sizes = [sum(len(self.indicators.get(name, ())) for name in part) for part in parts]
        separable &= not self.sample.modelled  # every factor informs a missing covariate
        if len(parts) == 1 or not separable or min(sizes) < 3:
            return [self]
        return [self._part(set(part)) for part in parts]

    def _part(self, variables: set[str]) -> Candidates:
        chosen = np.array([item.name in variables for item in self.model.items])
        sample = replace(self.sample, responses=self.sample.responses[chosen])
        model = msgspec.structs.replace(
            self.model,
            factors=tuple(name for name in self.model.factors if name in variables),
            items=tuple(item for item in self.model.items if item.name in variables),
            definitions=(),
            nesting=self.model.nesting and self.model.nesting.among(variables),
        )
        part = self._with_rows(lambda row: bool(row.slot and variables.issuperset(row.slot.variables)), model)
        indicators = {factor: items for factor, items in self.indicators.items() if factor in variables}
        return replace(part, sample=sample, indicators=indicators)

    def _with_rows(self, keep: Callable[[Parameter], bool], model: Model) -> Candidates:
        rows = tuple(filter(keep, model.parameters))
        names = {row.name for row in rows}
        effects = tuple(effect for effect in self.effects if effect.name in names)
        return replace(self, model=msgspec.structs.replace(model, parameters=rows), effects=effects)

    def statements(self, free: Collection[str]) -> dict[str, list[str]]:
        """By section, the statements that add these effects to the user's model. Those of time need none."""
        added = [each for each in self.effects if each.name in free and not (each.declared or each.term.is_time)]
        sections = {}
        for role, title in TITLES.items():
            columns = adjacency(((each.slot, each.term.text), each) for each in added if each.role == role)
            rights: dict[str, list[str]] = {}
            for (slot, _), effects in columns.items():
                left, right = _statement(slot, effects, slot in self.tied)
                for each in map(left_side, self.every_copy(slot)) if slot in self.tied else [left]:
                    rights.setdefault(each, []).append(right)
            lefts = adjacency((" + ".join(terms), left) for left, terms in rights.items())
            sections[title] = [
                f"{' + '.join(names[at : at + PER_STATEMENT])} ~ {right}"
                for right, names in lefts.items()
                for at in range(0, len(names), PER_STATEMENT)
            ]
        return sections


def _statement(slot: Slot, effects: list[Effect], tied: bool) -> tuple[str, str]:
    term, columns = effects[0].term, list(dict.fromkeys(effect.column for effect in effects))
    if term.latent:
        return quote(slot.target), ":".join(map(quote, slot.sources))
    if tied:  # one label holds for every group, or copy
        labels = (slot.parameter_name(column).replace('"', "") for column in columns)
        return left_side(slot), " + ".join(f'"{label}"*{column}' for label, column in zip(labels, columns))
    written = [term.text] if len(columns) == len(term.columns) and not any(map(term.is_reference, columns)) else columns
    if slot.kind == "path":
        return quote(slot.target), " + ".join(f"{quote(slot.sources[0])}:{each}" for each in written)
    return left_side(slot), " + ".join(written)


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
    return Candidates(largest, sample, effects, indicators, "mlr" if model.options.robust else "none", held, tied)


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
