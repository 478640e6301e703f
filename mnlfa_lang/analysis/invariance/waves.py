"""Each step's model over time, in wide data.

A *wave* is one of a construct's factors, and an item's *copies* are the items at its position in every wave. The
sequence ties the copies and sets each wave's unit and origin, so what the model says about those is replaced.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence

from msgspec.structs import replace

from mnlfa_lang.analysis.invariance.measurement import MeasurementModel, Scale
from mnlfa_lang.errors import ModelError, OptionError, listing, suggest
from mnlfa_lang.ir.equality import Coefficient
from mnlfa_lang.ir.expression import leaves
from mnlfa_lang.ir.graph import adjacency
from mnlfa_lang.ir.model import Model, Parameter, Slot
from mnlfa_lang.syntax.formatter import quote

Constructs = Sequence[Sequence[str]]  # each one's waves, in the order of time
Copies = tuple[str, ...]

AFTERWARDS = "Test the model without it, and add it to a step's text in `models`."


def match_items(measurement: MeasurementModel, constructs: Constructs) -> list[Copies]:
    """Each item's copies."""
    waves, factors = [wave for construct in constructs for wave in construct], measurement.model.factors
    for wave, count in Counter(waves).items():
        if wave not in factors:
            remedy = f"{suggest(wave, factors, 'factors')} For a column of times in long data, use `by`."
            raise OptionError(f"`over` names {wave}, which is not a factor", remedy)
        if count > 1:
            raise OptionError(f"`over` names {wave} twice", "Name each factor once.")
    found: list[Copies] = []
    for construct in constructs:
        items = [[slot.target for slot in measurement.loadings.get(wave, ())] for wave in construct]
        if len(set(map(len, items))) > 1 or len(items[0]) < 2:
            counts = listing(f"{wave} has {len(own)}" for wave, own in zip(construct, items))
            remedy = "Give each the same two or more items, in the same order."
            raise ModelError(f"the factors of `over` cannot match their items by position: {counts}", remedy)
        found += zip(*items)
    found = list(dict.fromkeys(found))
    counts_by_item = Counter(name for copies in found for name in copies)
    if shared := [name for name, count in counts_by_item.items() if count > 1]:
        remedy = "Each item belongs to one time. A range such as a_1..f_1 takes every column in between."
        raise ModelError(f"`over` puts these items at several times: {listing(shared)}", remedy)
    for slot in measurement.slopes:
        own = slot.kind == "loading" and slot.sources[0] in waves
        if own != (slot.target in counts_by_item) or slot.target in waves:
            cause = (
                f"`over` needs first-order factors with items of their own, and the model has {slot.parameter_name()}"
            )
            raise ModelError(cause, AFTERWARDS)
    for copies in found:
        _check_alike(measurement, copies)
    return found


def _check_alike(measurement: MeasurementModel, copies: Copies) -> None:
    first, *later = items = [measurement.items[name] for name in copies]
    for item in items:
        if not item.may_covary:
            cause = f"the {item.family} item {item.name} has no residual to covary over time"
            raise ModelError(cause, "`over` takes continuous, binary and ordinal items.")
    for item in later:
        if (item.family, item.categories) != (first.family, first.categories):
            kinds = [f"{each.name} is {' '.join([each.family, *each.categories])}" for each in (first, item)]
            remedy = "Declare one family for both, and merge any category that nobody chose at some time with the next."
            raise ModelError(f"one item differs over time: {kinds[0]}, but {kinds[1]}", remedy)


def residual_covariances(matched: Iterable[Copies]) -> str:
    pairs = (pair for copies in matched for pair in itertools.combinations(map(quote, copies), 2))
    return "\n".join(f"{earlier} ~~ {later}" for earlier, later in pairs)


class RepeatedMeasurement(MeasurementModel):
    """Its ties are an item's copies, which are held equal or freed together."""

    def __init__(self, model: Model, constructs: Constructs, time_alone: bool) -> None:
        super().__init__(model)
        self.matched, self.time_alone = match_items(self, constructs), time_alone
        self.first_wave = {wave: construct[0] for construct in constructs for wave in construct}
        self.first_of = self.first_wave | {name: copies[0] for copies in self.matched for name in copies}
        self.repeated = {each for each in self.levels if each[0].target in self.first_of}
        self.wave_units = {wave: self._scale(wave, "metric") for wave in self.first_wave}
        self.wave_origins = {wave: self._scale(wave, "scalar") for wave in self.first_wave}
        self.coding = [
            each
            for each in model.constraints
            if any(self.sets(each, scale, 1.0) for scale in self.wave_units.values())
            or any(self.sets(each, scale, 0.0) for scale in self.wave_origins.values())
        ]
        self._check_unrestricted()

    def _scale(self, wave: str, level: str) -> Scale:
        slots = self.loadings[wave]
        if level == "scalar":
            items = {slot.target for slot in slots}
            located = (slot for (slot, term), own in self.levels.items() if own == level and not term)
            slots = [slot for slot in located if slot.target in items]
        baselines = [(slot, "") for slot in slots]
        return Scale([wave], baselines, [each for each in baselines if self.rows[each].value is not None])

    def _check_unrestricted(self) -> None:
        """Any other restriction on a wave would mean something else once its unit and origin are replaced."""
        setting: list[Coefficient] = []
        for scales, kind, marker_value in ((self.wave_units, "variance", 1.0), (self.wave_origins, "intercept", 0.0)):
            for wave, scale in scales.items():
                moment = (Slot(kind, wave), "")  # type: ignore[arg-type]
                fixed = [each for each in (moment, *scale.markers) if self.rows[each].value is not None]
                coding = [each.text for each in self.coding if self.sets(each, scale, marker_value)]
                if len(fixed) + len(coding) > 1:
                    names = listing([*(slot.parameter_name() for slot, _ in fixed), *coding])
                    raise ModelError(
                        f"`over` cannot keep more fixed than sets the scale of {wave}: {names}", AFTERWARDS
                    )
                setting += fixed
        expressions = [each.expression for each in self.model.constraints if each not in self.coding]
        expressions += [each.expression for each in self.model.formulas]
        bound = {leaf.name for expression in expressions for leaf in leaves(expression)}
        ties = adjacency((row.free, self.tie(at) if at in self.repeated else at) for at, row in self.rows.items())
        for (slot, term), row in self.rows.items():
            if (slot, term) not in self.repeated and self.first_wave.keys().isdisjoint(slot.variables):
                continue
            fixed_value = row.value is not None and (row.value != 0 or (slot.kind == "variance" and not term))
            is_tied = row.free is not None and len(set(ties[row.free])) > 1
            if (fixed_value and (slot, term) not in setting) or is_tied or row.formula or bound & set(row.labels):
                cause = f"`over` cannot keep the restriction on {slot.parameter_name(term)}"
                raise ModelError(cause, AFTERWARDS, row.span)

    def tie(self, coefficient: Coefficient) -> Hashable:
        if coefficient not in self.repeated:
            return super().tie(coefficient)
        slot, term = coefficient
        sources = (self.first_of[slot.sources[0]],) if slot.kind == "loading" else slot.sources
        return "copies", Slot(slot.kind, self.first_of[slot.target], sources), term

    @functools.cached_property
    def is_plain(self) -> bool:  # type: ignore[override]
        return MeasurementModel(self.step((), ())).is_plain

    def slots(self, level: str) -> list[Slot]:
        """Other factors' items have something to be invariant over only with groups or covariates."""
        return [slot for slot in super().slots(level) if slot.target in self.first_of or not self.time_alone]

    def step(self, levels: Sequence[str], free: Collection[Coefficient]) -> Model:
        """With the copies tied at those `levels`, but for the `free`. Every group follows the first."""
        held = {each for each in self.repeated if self.levels[each] in levels and each not in free}
        fixed = self._scale_values(held, free if "metric" in levels else ())
        baselines = {each for each in self.repeated if not each[1]}
        moments = {(Slot(kind, wave), "") for wave in self.first_wave for kind in ("intercept", "variance")}  # type: ignore[arg-type]
        effects = {each for each in self.repeated if each[1] and self.rows[each].free is not None}
        replaced, numbers = baselines | moments | effects, dict[Hashable, int]()
        owner = {label: (row.slot, row.term) for row in reversed(self.model.parameters) for label in row.labels}
        owner |= {slot.parameter_name(term): (slot, term) for slot, term in self.rows}  # such a label is a tie too

        def renumbered(row: Parameter) -> Parameter:
            each = (row.slot, row.term)
            if not row.slot or each not in replaced:
                return row if row.free is None else replace(row, free=numbers.setdefault(row.free, len(numbers)))
            row = replace(row, labels=tuple(label for label in row.labels if owner[label] == each), formula=None)
            if each in fixed:
                return replace(row, free=None, value=fixed[each], start=None, lower=None, upper=None)
            key = (self.tie(each) if each in held else each, row.group)
            return replace(row, free=numbers.setdefault(key, len(numbers)), value=None)

        constraints = tuple(each for each in self.model.constraints if each not in self.coding)
        return replace(self.model, parameters=tuple(map(renumbered, self.model.parameters)), constraints=constraints)

    def _scale_values(self, held: set[Coefficient], free: Collection[Coefficient]) -> dict[Coefficient, float]:
        """A wave has the first one's marker, unless that is `free`, or else its variance; and a mean of 0.

        A later wave's variance or mean is estimated once ties carry the first one's unit or origin to it.
        """
        values: dict[Coefficient, float] = {}
        for wave, first in self.first_wave.items():
            unit, origin, markers = self.wave_units[wave], self.wave_origins[wave], self.wave_units[first].markers
            if markers and markers[0] not in free:
                marker = next(each for each in unit.baselines if self.tie(each) == self.tie(markers[0]))
                values[marker] = self.rows[markers[0]].value or 1.0
            elif wave == first or held.isdisjoint(unit.baselines):
                values[Slot("variance", wave), ""] = self.rows[Slot("variance", first), ""].value or 1.0
            if wave == first or held.isdisjoint(origin.baselines):
                values[Slot("intercept", wave), ""] = 0.0
        return values
