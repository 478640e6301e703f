"""From the parameter vector and the design columns to each person's slots, and the derivatives of that step."""

import copy
from collections import defaultdict
from collections.abc import Container, Mapping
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


def list_coefficients(
    parameters: Parameters, slots: Container[Slot], floors: Mapping[Slot, float]
) -> tuple[list[Expr], list[tuple[Slot, int, Expr]]]:
    """The design columns, and every coefficient of the slots but those that are 0, as its slot, column and value.

    A slot is the sum of its coefficients' `contribution`. `floors` are the log variances that stand in for 0 where an
    integral needs a density.
    """
    model, columns = parameters.model, {ONE: 0}

    def column(expression: Expr) -> int:
        return columns.setdefault(expression, len(columns))

    def on_columns(leaf: Expr) -> Expr:
        return leaf if leaf.op == "entry" else Expr("column", value=column(leaf))

    by_group, found = defaultdict(list), []
    for row, value in zip(parameters.rows, parameters.linked):
        if row.slot and row.slot in slots:
            floored = row.slot in floors and row.value == 0 and not row.term
            by_group[row.slot, row.term].append((row.group, algebra.number(floors[row.slot]) if floored else value))
    for (slot, term), values in by_group.items():
        shared = len(values) == len(model.groups) and len({value for _, value in values}) == 1
        for group, value in values[:1] if shared else values:
            if value != ZERO:
                at = column(model.design_column(term, None if shared else group))
                found.append((slot, at, algebra.substitute(value, on_columns)))
    return list(columns), found


def contribution(value: Expr, column: int, vector: Array, design: Array, xp: ModuleType = np) -> Array:
    """A coefficient times its design column. One group's formula need not be defined in another's rows."""
    return xp.where(design[column] == 0, 0.0, _value(value, vector, design, xp)) * design[column]


class Coefficients:
    """Those of a kernel's slots, packed for speed. Which are free, fixed or tied is only data: arrays of positions."""

    def __init__(self, parameters: Parameters, layout: SlotLayout, floors: Mapping[Slot, float]) -> None:
        self.columns, coefficients = list_coefficients(parameters, layout.places, floors)
        self.fixed, free = np.zeros((layout.structure.n_slots, len(self.columns))), []
        self.formulas: list[Formula] = []
        for slot, column, value in coefficients:
            for place, sign in layout.places[slot]:
                if value.op == "entry":
                    free.append((place, column, value.value, sign))
                elif value.op == "number":
                    self.fixed[place, column] += sign * value.value
                else:
                    self.formulas.append(Formula(place, column, algebra.number(sign) * value))
        self.set_free(np.array(free, float).reshape(-1, 4))

    def set_free(self, free: np.ndarray) -> None:
        """Rows of (slot, column, entry, factor)."""
        self.free = free
        self._slots, self._columns, self._entries = self.free[:, :3].astype(int).T

    def restricted(self, design: np.ndarray, moving: np.ndarray) -> tuple["Coefficients", np.ndarray, np.ndarray]:
        """For the rows of a `design`, with only the `moving` entries other than 0. It must have no formulas.

        A column that is constant there joins the first. Also returns the entries and the columns that are left.
        """
        assert not self.formulas
        used = self.fixed.any(axis=0) | np.isin(np.arange(len(design)), self._columns[moving[self._entries]])
        varies = used & (np.ptp(design, axis=1) > 0)
        places, sizes = varies * np.cumsum(varies), np.where(varies, 1.0, design[:, 0])
        kept, columns = moving[self._entries] & (sizes[self._columns] != 0), np.r_[0, np.flatnonzero(varies)]
        entries, renumbered = np.unique(self._entries[kept], return_inverse=True)
        part, own = copy.copy(self), self._columns[kept]
        part.columns, part.fixed = [self.columns[at] for at in columns], self.fixed[:, columns]
        part.fixed[:, 0] = self.fixed[:, ~varies] @ sizes[~varies]
        part.set_free(np.c_[self._slots[kept], places[own], renumbered, self.free[kept, 3] * sizes[own]])
        return part, entries, columns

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
        extra = [contribution(expression, column, vector, design) for expression, column in added]
        extended = np.vstack([design, *extra]) if extra else design
        return Linearised(extended, np.vstack([self.free, *first]), np.array(second, float).reshape(-1, 5))


class Predictor(NamedTuple):
    matrix: Array  # [slot, column]
    formulas: list[Formula]
    vector: Array
    xp: ModuleType

    def __call__(self, design: Array) -> Array:
        slots = self.matrix @ design
        for slot, column, expression in self.formulas:
            slots = _added(slots, slot, contribution(expression, column, self.vector, design, self.xp))
        return slots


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
