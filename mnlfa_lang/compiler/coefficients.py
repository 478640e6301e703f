"""From the parameter vector and the design columns to each person's slots, and the derivatives of that step."""

from collections import defaultdict
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from mnlfa_lang.compiler.layout import SlotLayout
from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.ir import expression as algebra
from mnlfa_lang.ir.expression import ONE, ZERO, Array, Expr
from mnlfa_lang.ir.model import Slot


class Formula(NamedTuple):
    """A coefficient that is no plain entry of the vector."""

    slot: int
    column: int
    expression: Expr


class Linearised(NamedTuple):
    """Derivatives of the slots at one vector. Each is a factor times a column of `design`, added to a slot."""

    design: np.ndarray
    first: np.ndarray  # rows of (slot, column, entry, factor)
    second: np.ndarray  # rows of (slot, column, entry, other entry, factor)


class Coefficients:
    """Which coefficients are free, fixed or tied is only data here: arrays of positions."""

    def __init__(self, parameters: Parameters, layout: SlotLayout, floors: Mapping[Slot, float]) -> None:
        """`floors` are the log variances that stand in for 0 where an integral needs a density."""
        model = parameters.model
        self.n_slots, self.size = layout.structure.n_slots, parameters.size
        columns = {ONE: 0}

        def column(expression: Expr) -> int:
            return columns.setdefault(expression, len(columns))

        def on_columns(leaf: Expr) -> Expr:
            return leaf if leaf.op == "entry" else Expr("column", value=column(leaf))

        by_group = defaultdict(list)
        for row, value in zip(parameters.rows, parameters.linked):
            if row.slot in layout.places:
                floored = row.slot in floors and row.value == 0 and not row.term
                by_group[row.slot, row.term].append((row.group, algebra.number(floors[row.slot]) if floored else value))
        free, fixed = [], []
        self.formulas: list[Formula] = []
        for (slot, term), values in by_group.items():
            shared = len(values) == len(model.groups) and len({value for _, value in values}) == 1
            for group, value in values[:1] if shared else values:
                if value == ZERO:
                    continue
                at = column(model.design_column(term, None if shared else group))
                for place, sign in layout.places[slot]:
                    if value.op == "entry":
                        free.append((place, at, value.value, sign))
                    elif value.op == "number":
                        fixed.append((place, at, sign * value.value))
                    else:
                        self.formulas.append(
                            Formula(place, at, algebra.number(sign) * algebra.substitute(value, on_columns))
                        )
        self.columns = list(columns)
        self.free = np.array(free, float).reshape(-1, 4)
        self._slots, self._columns, self._entries = self.free[:, :3].astype(int).T
        self.fixed = np.zeros((self.n_slots, len(columns)))
        for place, at, constant in fixed:
            self.fixed[place, at] += constant

    def moves_only(self, slots: np.ndarray) -> np.ndarray:
        """Which design columns, other than the constant, touch nothing but these slots, and those linearly."""
        touched = self.fixed != 0
        touched[self._slots, self._columns] = True
        confined = np.arange(len(self.columns)) > 0
        for formula in self.formulas:
            touched[formula.slot, formula.column] = True
            if used := [int(leaf.value) for leaf in algebra.leaves(formula.expression) if leaf.op == "column"]:
                confined[[formula.column, *used]] = False
        return confined & ~np.delete(touched, slots, axis=0).any(axis=0)

    def at(self, vector: Array, xp: ModuleType = np) -> "Predictor":
        matrix = _added(xp.asarray(self.fixed), (self._slots, self._columns), vector[self._entries] * self.free[:, 3])
        varying = []
        for formula in self.formulas:
            if _uses_columns(formula.expression):
                varying.append(formula)
            else:
                matrix = _added(matrix, (formula.slot, formula.column), _value(formula.expression, vector, None, xp))
        return Predictor(matrix, varying, vector, xp)

    def linearise(self, vector: np.ndarray, design: np.ndarray, second_order: bool = False) -> Linearised:
        """A derivative that differs between persons becomes a design column of its own."""
        added: dict[tuple[Expr, int], int] = {}

        def term(formula: Formula, expression: Expr) -> tuple[int, float]:
            if not _uses_columns(expression):
                return formula.column, _value(expression, vector, None, np)
            if expression.op == "column" and not formula.column:
                return int(expression.value), 1.0
            return added.setdefault((expression, formula.column), len(design) + len(added)), 1.0

        first, second = [], []
        for formula in self.formulas:
            entries = [leaf for leaf in algebra.leaves(formula.expression) if leaf.op == "entry"]
            for leaf in entries:
                slope = algebra.derivative(formula.expression, leaf)
                column, factor = term(formula, slope)
                first.append((formula.slot, column, leaf.value, factor))
                for other in entries if second_order else ():
                    if (curvature := algebra.derivative(slope, other)) != ZERO:
                        column, factor = term(formula, curvature)
                        second.append((formula.slot, column, leaf.value, other.value, factor))
        extra = [_masked(_value(expression, vector, design, np), design[column], np) for expression, column in added]
        return Linearised(
            np.vstack([design, *extra]) if extra else design,
            np.vstack([self.free, *first]) if first else self.free,
            np.array(second, float).reshape(-1, 5),
        )


class Predictor(NamedTuple):
    matrix: Array  # [slot, column]
    formulas: list[Formula]
    vector: Array
    xp: ModuleType

    def __call__(self, design: Array) -> Array:
        slots = self.matrix @ design
        for formula in self.formulas:
            values = _value(formula.expression, self.vector, design, self.xp)
            slots = _added(slots, formula.slot, _masked(values, design[formula.column], self.xp))
        return slots


def _masked(values: Array, column: Array, xp: ModuleType) -> Array:
    """One group's formula need not be defined in another's rows."""
    return xp.where(column == 0, 0.0, values) * column


def _uses_columns(expression: Expr) -> bool:
    return any(leaf.op == "column" for leaf in algebra.leaves(expression))


def _value(expression: Expr, vector: Array, design: Array, xp: ModuleType) -> Array:
    return algebra.evaluate(expression, lambda leaf: (vector if leaf.op == "entry" else design)[int(leaf.value)], xp)


def _added(array: Array, index: Any, values: Array) -> Array:
    if not isinstance(array, np.ndarray):
        return array.at[index].add(values)
    array = array.copy()
    np.add.at(array, index, values)
    return array
