"""The optional effects of a DIF analysis's largest model, and the part that each plays."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from mnlfa_lang.analysis.dif.moderators import Moderator
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.errors import Diagnosis, DiagnosisKind, caution, listing
from mnlfa_lang.estimation.blocks.by_level import LevelSplit
from mnlfa_lang.estimation.origin import FAR
from mnlfa_lang.inference.nested_tests import Scaling, Tester
from mnlfa_lang.inference.submodels import Names, Submodels
from mnlfa_lang.ir.graph import components
from mnlfa_lang.ir.model import Model, Parameter, Slot
from mnlfa_lang.ir.priors.assignment import without_priors
from mnlfa_lang.ir.validation import active_slots

Role = Literal["impact", "residual", "correlation", "uniform", "nonuniform"]
DIF_ROLES: tuple[Role, ...] = ("uniform", "nonuniform")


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
        self, first: Iterable[str] | None = None, far: float = FAR, levels: LevelSplit | None = None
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
