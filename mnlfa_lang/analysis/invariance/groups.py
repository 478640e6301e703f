"""Each step's model over groups.

The model describes one group. In the configural step every group has its own copy, with its own labels and
constraints. A later step ties one more kind of parameter. The ties then carry the factors' unit or origin from group to
group, so whatever set it (a marker, a fixed variance or mean, effects coding) does so in one group only.
"""

import dataclasses
from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from mnlfa_lang.analysis.invariance.measurement import LEVELS, MeasurementModel, Scale
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.ir import expression as algebra
from mnlfa_lang.ir.equality import Coefficient
from mnlfa_lang.ir.expression import Expr
from mnlfa_lang.ir.graph import adjacency, reachable
from mnlfa_lang.ir.model import Constraint, Definition, Model, Parameter, Slot


class GroupSteps:
    """`exempt` are the coefficients in the model's `@partial`."""

    def __init__(self, measurement: MeasurementModel, sample: Sample, exempt: Iterable[Coefficient]) -> None:
        self.measurement, self.sample, model = measurement, sample, measurement.model
        self.exempt = measurement.with_following(exempt)
        self.groups = range(len(model.groups))
        self.written = {(row.slot, row.term, row.group): row for row in model.parameters}

        seen = [np.bincount(sample.groups, ~np.isnan(each), len(self.groups)) > 0 for each in sample.responses]
        answered = dict(zip(measurement.items, seen))
        below = adjacency((slot.sources[0], slot.target) for slot in measurement.slopes)
        for factor in model.factors:
            items = [answered[name] for name in reachable([factor], below) if name in measurement.items]
            answered[factor] = np.any(items, axis=0) if items else np.ones(len(self.groups), bool)
        self.answered: dict[Hashable, np.ndarray] = {}  # by tie: the groups whose responses bear on it
        for slot, term in measurement.rows:
            tie, own = measurement.tie((slot, term)), np.all([answered[name] for name in slot.variables], axis=0)
            self.answered[tie] = self.answered.get(tie, False) | own

    def model(self, levels: Sequence[str], freed: Iterable[Slot]) -> Model:
        """With what `levels` hold invariant, less the exempt and the `freed`."""
        free = self.measurement.with_ties([*self.exempt, *self.measurement.coefficients(freed)])
        return _Step(self, levels, set(free)).model()


class _Step:
    def __init__(self, steps: GroupSteps, levels: Sequence[str], free: Collection[Coefficient]) -> None:
        self.steps, self.levels, self.free, self.measurement = steps, levels, free, steps.measurement
        self.original, self.rows = steps.measurement.model, steps.measurement.rows
        held = [each for each, level in self.measurement.levels.items() if level in levels and each not in free]
        self.invariant = set(map(self.measurement.tie, held))
        formulas = [each for each in self.original.formulas if each.name in self.invariant]
        self.shared_labels = {leaf.name for each in formulas for leaf in algebra.leaves(each.expression)}
        self.first_with = {
            label: self.original.groups.index(row.group) if row.slot else 0
            for row in reversed(self.original.parameters)
            for label in row.labels
        }
        self.released: dict[tuple[Coefficient, int], Hashable] = {}  # fixed ones that are free here, by their tie
        self.pinned: dict[tuple[Hashable, int], float] = {}  # ties that are fixed here
        self.lifted: list[Constraint] = []  # those that hold in the first group only
        for scale in self.measurement.units:
            self._carry(scale, self._fixed_variances(scale), marker_value=1.0)
        for scale in self.measurement.origins:
            self._carry(scale, self._fixed_means(scale), marker_value=0.0)

    def _carry(self, scale: Scale, fixed_moments: list[Coefficient], marker_value: float) -> None:
        """Let the ties carry a unit or an origin between the groups, and see that each group has one."""
        tie, answered = self.measurement.tie, self.steps.answered
        linking = [each for each in scale.baselines if tie(each) in self.invariant and answered[tie(each)].sum() > 1]
        coding = [each for each in self.original.constraints if self.measurement.sets(each, scale, marker_value)]
        for group in self.steps.groups:
            linked = any(answered[tie(each)][group] for each in linking)
            own = [each for each in scale.baselines if answered[tie(each)][group]]
            if not linked and own and scale.markers and not answered[tie(scale.markers[0])][group]:
                self.pinned[tie(own[0]), group] = marker_value
            setting = scale.markers or ([] if coding else fixed_moments)
            for each in setting if linked else ():
                if tie(each) not in self.invariant and answered[tie(each)][group] and group != self._home(each):
                    self.released[each, group] = tie(setting[0]), self.rows[each].value
        if linking and not scale.markers:
            self.lifted += coding

    def _fixed_variances(self, scale: Scale) -> list[Coefficient]:
        """Its factors', or else those of the factors that have fixed loadings on them, as a growth model's do."""
        above = [s.sources[0] for s in self.measurement.slopes if s.target in scale.factors and self.rows[s, ""].value]
        candidates = ([(Slot("variance", name), "") for name in names] for names in (scale.factors, above))
        return next(filter(None, ([each for each in some if self.rows[each].value] for some in candidates)), [])

    def _fixed_means(self, scale: Scale) -> list[Coefficient]:
        """Its factors', or that of the one factor that raises them all alike, as a growth model's level does."""
        means = [(Slot("intercept", name), "") for name in scale.factors]
        fixed = [each for each in means if self.rows[each].value is not None]
        for factor in self.original.factors if len(fixed) > 1 else ():
            loadings = {s.target: self.rows[s, ""].value for s in self.measurement.slopes if s.sources == (factor,)}
            level = (Slot("intercept", factor), "")
            equal = len(set(loadings.values())) == 1 and None not in loadings.values()
            if equal and loadings.keys() == set(scale.factors) and self.rows[level].value is not None:
                return [level]
        return fixed

    def _home(self, coefficient: Coefficient) -> int:
        return int(np.argmax(self.steps.answered[self.measurement.tie(coefficient)]))

    def _owner(self, coefficient: Coefficient, group: int) -> int:
        """The group whose parameter it is. A group borrows those of an item that it never got, to no effect."""
        tie = self.measurement.tie(coefficient)
        return group if self.steps.answered[tie][group] and tie not in self.invariant else self._home(coefficient)

    def _pattern(self, coefficient: Coefficient, group: int) -> Parameter:
        """The sequence decides how the groups' measurement and scales differ. The rest stays as it is written."""
        slot, term = coefficient
        is_moment = slot.kind in ("intercept", "variance") and slot.target in self.original.factors and not term
        if is_moment or coefficient in self.measurement.levels:
            return self.rows[coefficient]
        return self.steps.written[slot, term, self.original.groups[group]]

    def _renamed(self, label: str, owner: int) -> str:
        return label if self.first_with.get(label, 0) == owner else f"{label}.g{owner + 1}"

    def _labels(self, group: int) -> dict[str, str]:
        """What each label that a constraint or formula can use is called in a group."""
        labels = {
            label: self._renamed(label, self._owner(each, group))
            for each in self.rows
            for label in self._pattern(each, group).labels
        }
        extra = (row.name for row in self.original.parameters if not row.slot)
        return labels | {name: self._renamed(name, 0 if name in self.shared_labels else group) for name in extra}

    def _parameter(self, row: Parameter, coefficient: Coefficient, numbers: dict[Hashable, int]) -> Parameter:
        group = self.original.groups.index(row.group)
        owner = self._owner(coefficient, group)
        pattern = self._pattern(coefficient, owner)
        kept = [label for label in row.labels if self.first_with[label] == group]
        labels = tuple(dict.fromkeys([*kept, *(self._renamed(label, owner) for label in pattern.labels)]))
        row = replace(pattern, name=row.name, group=row.group, labels=labels)
        if (value := self.pinned.get((self.measurement.tie(coefficient), owner))) is not None:
            return replace(row, free=None, value=value)
        if row.formula:
            return replace(row, formula=self._renamed(row.formula, owner))
        number = self.released.get((coefficient, owner), row.free)
        if number is None:
            return row
        return replace(row, free=numbers.setdefault((number, owner), len(numbers)), value=None)

    def model(self) -> Model:
        original, numbers = self.original, dict[Hashable, int]()
        rows = [self._parameter(row, (row.slot, row.term), numbers) for row in original.parameters if row.slot]
        formulas: dict[str, Definition] = {each.name: each for each in original.formulas}
        constraints: dict[Expr, Constraint] = {}
        extra: dict[str, Parameter] = {}
        in_use = {row.formula for row in rows}
        for group in self.steps.groups if original.formulas or original.constraints else ():
            labels = self._labels(group)
            for row in (row for row in original.parameters if not row.slot):
                name = labels[row.name]
                owner = 0 if name == row.name else group
                free = None if row.free is None else numbers.setdefault((row.free, owner), len(numbers))
                extra[name] = replace(row, name=name, labels=(name,), free=free)
            for formula in original.formulas:
                if group and (name := self._renamed(formula.name, group)) in in_use:
                    formulas[name] = replace(formula, name=name, expression=_relabelled(formula.expression, labels))
            for constraint in original.constraints:
                within = all(leaf.name in labels for leaf in algebra.leaves(constraint.expression))
                if within and not (group and constraint in self.lifted):
                    expression = _relabelled(constraint.expression, labels)
                    constraints[expression] = replace(constraint, expression=expression)
        equal = tuple(LEVELS[level] for level in self.levels)
        partial = [slot.parameter_name(term) for slot, term in self.rows if equal and (slot, term) in self.free]
        return replace(
            original,
            parameters=(*rows, *extra.values()),
            formulas=tuple(formulas.values()),
            constraints=tuple(constraints.values()),
            options=dataclasses.replace(original.options, equal=equal, partial=tuple(partial)),
        )


def _relabelled(expression: Expr, labels: dict[str, str]) -> Expr:
    def relabel(leaf: Expr) -> Expr:
        return Expr("label", name=labels.get(leaf.name, leaf.name)) if leaf.op == "label" else leaf

    return algebra.substitute(expression, relabel)
