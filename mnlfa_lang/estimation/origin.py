"""Covariates far from 0, such as age in years.

A factor's mean and variance are fixed where every term is 0. If no one is near there, the maximum lies in a long,
curved valley. So the model is first fitted with them fixed at the covariates' means, and the factor is then shifted
and stretched to where the model has it.
"""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

import numpy as np
from msgspec.structs import replace

from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.errors import Diagnosis, DiagnosisKind, caution, listing
from mnlfa_lang.estimation.markers import Marker, sharing_a_unit, with_fixed_variances
from mnlfa_lang.estimation.nested.pivots import find_pivots, moved_back
from mnlfa_lang.estimation.solution import Solution
from mnlfa_lang.ir.expression import number
from mnlfa_lang.ir.graph import adjacency, linked_by_keys
from mnlfa_lang.ir.model import Item, Model, Slot, SlotKind, Term

ByGroup = dict[str | None, np.ndarray]  # [point]

FAR = 2.0  # SDs between 0 and a term's mean
UNSURE_SCALE = 0.2  # the standard error of a log SD: no loading's z can then be much over 5


def far_means(likelihood: Likelihood, far: float = FAR) -> dict[str, float]:
    """The mean of each term that is far from 0."""
    sample, found = likelihood.sample, {}
    for term in likelihood.model.terms:
        column = sample.covariates.design([term.expression])[0]
        mean = float(np.average(column, weights=sample.weights))
        if np.ptp(column) and far * column.std() < abs(mean):
            found[term.name] = mean
    return found


class Recentring:
    """`model` is the one to fit, with `markers` freed, and `restore` takes its vector to the original's."""

    def __init__(self, parameters: Parameters, means: dict[str, float], markers: dict[str, Marker]) -> None:
        self.parameters, self.markers, original = parameters, markers, parameters.model
        rows = self.rows = with_fixed_variances(list(original.parameters), markers)
        self.offsets: dict[int, float] = {  # by row
            at: means[row.term]
            for at, row in enumerate(rows)
            if row.term in means and row.slot and row.slot.kind in ("intercept", "variance")
            if row.slot.target in original.factors and rows[parameters.baselines[row.slot, row.group]].value is not None
        }
        self.pivots = find_pivots(original, means)
        changed = {*self.offsets, *(at for pivot in self.pivots for at in pivot.rows)}
        self.names = list(dict.fromkeys(rows[at].term for at in sorted(changed)))
        centred = [
            Term(f"centred {term.name}", term.expression - number(means[term.name]), term.name)
            for term in original.terms
            if term.name in self.names
        ]
        moved = (replace(row, term=f"centred {row.term}") if at in changed else row for at, row in enumerate(rows))
        self.model: Model = replace(original, terms=(*original.terms, *centred), parameters=tuple(moved))
        self.index = Parameters(self.model).index if markers else parameters.index
        self.position = {(row.slot, row.term, row.group): at for at, row in enumerate(rows)}
        self.unit_of = self._leaders("variance", sharing_a_unit(original.factors, rows))
        self.origin_of = self._leaders("intercept", self._sharing_an_origin())

    def restore(self, vectors: np.ndarray) -> np.ndarray:
        """[entry, point]. It is exact if the model does not care about the factors' origin and scale."""
        values, _ = self._stretched(vectors)
        taken = {factor: self._offsets(values, Slot("intercept", factor)) for factor in self.model.factors}
        for factor in self._factors():
            if fixed := self._fixed_baselines(Slot("intercept", factor)):
                # Stretching it, and shifting its predictors, have moved a mean that has to stay where it is fixed.
                shift = {group: taken[factor][group] + self.rows[at].value - values[at] for group, at in fixed.items()}
                for follower in (name for name, leader in self.origin_of.items() if leader == factor):
                    self._shift(values, follower, shift)
        restored = values[self.parameters.first_rows]
        return moved_back(self.parameters, self.pivots, restored) if self.pivots else restored

    def restore_near(self, vectors: np.ndarray, far: dict[str, float]) -> np.ndarray:
        """As `restore`, but with the scales set where the `far` terms are at these means."""
        vectors, rows, index = vectors.copy(), self.rows, self.index
        for at in (unit.loadings[0] for marker in self.markers.values() for unit in marker):
            for other, row in enumerate(rows):
                if (row.slot, row.group) == (rows[at].slot, rows[at].group) and row.term in far and index[other] >= 0:
                    vectors[index[at]] += far[row.term] * vectors[index[other]]
        near = {rows[at].term: mean for at, mean in self.offsets.items() if rows[at].term not in far}
        return Recentring(self.parameters, near, self.markers).restore(vectors)

    def stretches(self, vector: np.ndarray) -> dict[str, float]:
        """In the first group."""
        return {factor: float(np.abs(stretch[0])) for factor, stretch in self._stretched(vector[:, None])[1].items()}

    def doubts(self, centred: Solution) -> Iterator[Diagnosis]:
        """A variance that is fixed far from the data passes its extrapolation's error to all that has its scale."""
        factors = [factor for factor in self.model.factors if self.unit_of[factor] not in self.markers]

        def log_stretches(vectors: np.ndarray) -> np.ndarray:
            stretches = self._stretched(vectors)[1]
            return np.log([stretches[factor] for factor in factors])

        errors = centred.estimate(log_stretches).se if factors and self.offsets else ()
        if unsure := [factor for factor, error in zip(factors, errors) if error > UNSURE_SCALE]:
            cause = f"the scale of {listing(unsure)} is set where every term is 0, far from the data"
            remedy = "Wald tests of its loadings and of effects on its mean do not hold. "
            remedy += f"Centre the covariates in {listing(self.names)}, as in center(age)."
            yield caution(DiagnosisKind.FAR_BASELINE, cause, remedy)

    def _stretched(self, vectors: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Each row's entry with the factors on the model's scales, and the first group's multipliers."""
        values = np.where((self.index >= 0)[:, None], vectors[self.index], [[row.value or 0.0] for row in self.rows])
        stretches = {}
        for factor in reversed(self._factors()):  # a marker can be a factor, whose own scale comes first
            if self.unit_of[factor] != factor:
                continue
            taken, stretch = self._offsets(values, Slot("variance", factor)), ByGroup()
            for (marker, *_), variance in self.markers.get(factor, ()):
                values[variance] = -taken[self.rows[variance].group]
                stretch[self.rows[variance].group] = values[marker] / self.parameters.rows[marker].value
            first = next(iter(stretch.values()), None)
            stretch = {
                group: np.exp(taken[group] / 2) if first is None else stretch.get(group, first) for group in taken
            }
            for follower in (name for name, leader in self.unit_of.items() if leader == factor):
                stretches[follower] = stretch[self.model.groups[0]]
                for name in sorted(self.model.with_effects(follower)):
                    self._stretch(values, name, stretch)
        return values, stretches

    def _factors(self) -> list[str]:
        """Predictors first, as shifting one moves the mean of what it predicts."""
        slopes = (slot for slot in self.model.slots if slot.kind in ("loading", "path"))
        sources = adjacency((slot.target, slot.sources[0]) for slot in slopes)
        try:
            order = list(TopologicalSorter(sources).static_order())
        except CycleError:
            order = list(self.model.factors)
        return [name for name in order if name in self.model.factors]

    def _sharing_an_origin(self) -> list[list[str]]:
        """The sets of factors that tied intercepts or thresholds link."""
        factors_of = adjacency((slot.target, slot.sources[0]) for slot in self.model.slots if slot.kind == "loading")
        baselines = ((row.free, row.slot) for row in self.rows if row.slot and not row.term and row.free is not None)
        locations = ((free, slot.target) for free, slot in baselines if slot.kind in ("intercept", "extra"))
        sharing = [(free, factor) for free, item in locations for factor in factors_of.get(item, ())]
        return linked_by_keys(self.model.factors, sharing)

    def _leaders(self, kind: SlotKind, sets: list[list[str]]) -> dict[str, str]:
        """The factor whose fixed variance, or mean, sets each one's unit, or origin: over time, the first wave."""
        leaders: dict[str, str] = {}
        for linked in sets:
            fixed = [name for name in linked if self._fixed_baselines(Slot(kind, name))]
            leaders |= {name: fixed[0] if len(fixed) == 1 else name for name in linked}
        return leaders

    def _fixed_baselines(self, slot: Slot) -> dict[str | None, int]:
        """By group, its row if it is fixed there, or else in the first group that fixes it. Empty if none does."""
        rows = {group: self.position[slot, "", group] for group in self.model.groups}
        fixed = [at for at in rows.values() if self.rows[at].value is not None]
        return {group: at if at in fixed else fixed[0] for group, at in rows.items() if fixed}

    def _offsets(self, values: np.ndarray, slot: Slot) -> ByGroup:
        """What centring took from a slot's fixed baselines."""
        fixed, found = self._fixed_baselines(slot), ByGroup()
        centred = adjacency((self.rows[row].group, row) for row in self.offsets if self.rows[row].slot == slot)
        for group in self.model.groups:
            own = centred.get(self.rows[fixed[group]].group, []) if fixed else []
            found[group] = np.array([self.offsets[row] for row in own]) @ values[own]
        return found

    def _stretch(self, values: np.ndarray, factor: str, stretches: ByGroup) -> None:
        for at, row in enumerate(self.rows):
            if not row.slot or row.slot.kind == "extra":
                continue
            stretch = stretches[row.group]
            if row.slot.kind == "covariance":
                values[at] *= np.sign(stretch) ** row.slot.variables.count(factor)
            elif row.slot.kind != "variance":
                values[at] *= stretch ** ((row.slot.target == factor) - row.slot.sources.count(factor))
            elif row.slot.target == factor and not row.term:
                values[at] += 2 * np.log(np.abs(stretch))

    def _shift(self, values: np.ndarray, factor: str, shifts: ByGroup) -> None:
        items = {item.name: item for item in self.model.items}
        for at, row in enumerate(self.rows):
            if row.slot == Slot("intercept", factor) and not row.term and row.value is None:
                values[at] += shifts[row.group]
            elif row.slot and row.slot.kind in ("loading", "path") and row.slot.sources == (factor,):
                item = items.get(row.slot.target)
                target = self.position.get((Slot("intercept", row.slot.target), row.term, row.group))
                if item and item.traits.categorical and not row.term:
                    self._shift_thresholds(values, item, row.group, values[at] * shifts[row.group])
                elif target is not None:
                    values[target] -= values[at] * shifts[row.group]

    def _shift_thresholds(self, values: np.ndarray, item: Item, group: str | None, shift: np.ndarray) -> None:
        """Make up for a linear predictor that has risen."""
        rows, top = [self.position[slot, "", group] for slot in item.extra_slots], len(item.categories) - 1
        # Only a nominal item's scores are free.
        scores = values[rows[top:]] if len(rows) > top else np.arange(1.0, top)[:, None]
        values[rows[:top]] += np.diff(scores, axis=0, prepend=0, append=top) * shift
