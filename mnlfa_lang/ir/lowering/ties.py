"""Rows to parameters: labels and simple equalities merge rows, and each merged set is free, fixed or a formula."""

from typing import Any

from mnlfa_lang.errors import ModelError, listing, suggest
from mnlfa_lang.ir import expression as algebra
from mnlfa_lang.ir.equality import other_spellings
from mnlfa_lang.ir.graph import linked_by_keys
from mnlfa_lang.ir.lowering.formulas import Formulas
from mnlfa_lang.ir.lowering.groups import Row
from mnlfa_lang.ir.model import Constraint, Parameter

Shared = dict[str, Any]  # the fields of Parameter that tied rows have in common


def tie(rows: list[Row], found: Formulas, groups: tuple[str | None, ...]) -> tuple[list[Parameter], list[Constraint]]:
    """The parameter table, and the constraints that the optimiser must keep."""
    rows = rows + [Row(name, span=span, labels=[name]) for name, span in found.new_parameters.items()]
    labelled = {label: row for row in rows for label in row.labels}
    _resolve_names(rows, labelled, groups)
    constraints = [constraint for constraint in found.constraints if not _absorb(constraint, labelled)]

    keys = [(key, at) for at, row in enumerate(rows) for key in (*row.labels, *row.ties)]
    formulas = {formula.name for formula in found.formulas}
    parameters: dict[int, Parameter] = {}
    n_free = 0
    for members in linked_by_keys(range(len(rows)), keys):
        shared = _shared([rows[at] for at in members], formulas)
        if "start" in shared:
            shared["free"], n_free = n_free, n_free + 1
        parameters |= {at: _parameter(rows[at], shared) for at in members}
    return [parameters[at] for at in range(len(rows))], constraints


def _resolve_names(rows: list[Row], labelled: dict[str, Row], groups: tuple[str | None, ...]) -> None:
    """equal() and a quoted label may name a parameter, in our spelling or lavaan's (`f=~y2.g2`)."""
    if not any(row.equals or row.labels for row in rows):
        return
    named = {row.name: row for row in rows}
    for row in rows:
        if row.draft:
            position = groups.index(row.group)
            for name in (row.draft.name, *other_spellings(row.draft.slot, row.draft.term)):
                named[f"{name}.g{position + 1}" if position else name] = row
    for row in rows:
        for name, span in [*row.equals, *((label, None) for label in row.labels if label in named)]:
            other = named.get(name.replace(" ", "")) or named.get(name) or labelled.get(name)
            if not other:
                raise ModelError(f"there is no parameter {name}", suggest(name, [*named, *labelled], "names"), span)
            row.ties.append(id(other))
            other.ties.append(id(other))


def _absorb(constraint: Constraint, labelled: dict[str, Row]) -> bool:
    """Turn `a == b` into a tie and `a == 0.5` into a fixed value, which cost the optimiser nothing."""
    labels = algebra.leaves(constraint.expression)
    slopes = [algebra.derivative(constraint.expression, label) for label in labels]
    if not constraint.equality or any(slope.op != "number" or not slope.value for slope in slopes):
        return False
    offset = algebra.substitute(constraint.expression, lambda leaf: algebra.ZERO).value
    rows = [labelled[label.name] for label in labels]
    if len(rows) == 2 and not offset and slopes[0].value == -slopes[1].value:
        for row in rows:
            row.ties.append(constraint)
        return True
    if len(rows) == 1 and rows[0].settings.get("value") is None and rows[0].default is None:
        rows[0].settings["value"] = -offset / slopes[0].value + 0.0
        return True
    return False


def _shared(members: list[Row], formula_names: set[str]) -> Shared:
    if not any(row.settings or row.labels or row.default is not None for row in members):  # as most are
        return {"start": None}

    def given(setting: str) -> list[float]:
        return [value for row in members if (value := row.settings.get(setting)) is not None]

    names, span = listing(row.name for row in members), next((row.span for row in reversed(members) if row.span), None)
    formulas = list(dict.fromkeys(label for row in members for label in row.labels if label in formula_names))
    fixed_by_default = [row for row in members if row.default is not None and "value" not in row.settings]
    # As in lavaan, start() on a parameter that is fixed by default changes the value at which it is fixed.
    defaults = [value for row in fixed_by_default if (value := row.settings.get("start", row.default)) is not None]
    values = list(dict.fromkeys(given("value") + ([] if formulas else defaults)))
    if len(values) + len(formulas) > 1:
        cause = f"{names} cannot be both {' and '.join([*(f'{value:g}' for value in values), *formulas])}"
        raise ModelError(cause, "Remove a value or what ties them; `NA*` frees what is fixed by default.", span)
    lower, upper = max(given("lower"), default=None), min(given("upper"), default=None)
    limits = [limit for limit in (lower, *values, upper) if limit is not None]
    if limits != sorted(limits):
        raise ModelError(f"no value of {names} keeps its bounds", "Correct lower() or upper().", span)
    if formulas:
        if limits:
            raise ModelError(f"{names} has both a formula and a bound", "Bound the formula's parameters.", span)
        return {"formula": formulas[0]}
    if values:
        return {"value": values[0]}
    return {"start": next(iter(given("start")), None), "lower": lower, "upper": upper}


def _parameter(row: Row, shared: Shared) -> Parameter:
    draft = row.draft
    return Parameter(
        name=row.name,
        slot=draft.slot if draft else None,
        term=draft.term if draft else "",
        group=row.group,
        labels=tuple(row.labels),
        origin="user" if not draft else "undecided" if draft.undecided else "user" if draft.written else "default",
        span=row.span,
        prior=row.prior,
        **shared,
    )
