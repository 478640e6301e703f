"""Marker items that set a factor's scale badly.

Where a marker's loading is near 0, or would be at a far baseline, every other loading is near infinity, and no
optimiser gets from one of its signs to the other. Such a model is fitted with the factor's variance fixed instead.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from mnlfa_lang.errors import Diagnosis, DiagnosisKind
from mnlfa_lang.estimation.problem import Problem
from mnlfa_lang.estimation.solution import Solution
from mnlfa_lang.ir.graph import adjacency, linked_by_keys
from mnlfa_lang.ir.model import Model, Parameter, Slot

WEAK = 0.35  # of the factor's largest loading at the start, each in its item's units
DETERMINED = 2.0  # standard errors from 0


class Unit(NamedTuple):
    """Positions among the model's parameters."""

    loadings: list[int]  # the marker's: one for each group and factor that shares the unit
    variance: int  # in the first of those


Marker = list[Unit]  # one for all groups, or one for each if nothing links their scales


def find_markers(model: Model) -> dict[str, Marker]:
    """For each factor whose scale one fixed loading sets, and nothing else touches.

    Factors that share a unit, as over time, have one marker between them, under the first one's name.
    """
    if model.constraints or model.formulas:
        return {}
    uses, found = Counter(row.free for row in model.parameters), {}
    for factor, *others in sharing_a_unit(model.constructs, model.parameters):
        factors = (factor, *others)
        names = {name for each in factors for name in model.with_effects(each)}
        rows = ((at, row) for at, row in enumerate(model.parameters) if row.slot not in model.links)
        scaled = {at: row for at, row in rows if _has_scale_of(row, names)}

        def part(slot: Slot | None, factors: tuple[str, ...] = factors) -> object:
            """The rows of one part change alike with the scale."""
            is_loading = slot and slot.kind == "loading" and slot.target not in factors
            return "loadings" if is_loading and len(factors) > 1 else slot

        fixed = [at for at, row in scaled.items() if row.value]
        own_uses = Counter((row.free, part(row.slot)) for row in scaled.values())
        untouched = all(
            (row.start, row.lower, row.upper) == (None, None, None)
            and (row.free is None or own_uses[row.free, part(row.slot)] == uses[row.free])
            for row in scaled.values()
        )
        units = _units(scaled, Slot("variance", factor))
        variances = [scaled[unit.variance].free for unit in units]
        if not (untouched and units and all(free is not None and uses[free] == 1 for free in variances)):
            continue
        if len({(part(scaled[at].slot), scaled[at].term, scaled[at].value) for at in fixed}) == 1:
            slot, term = scaled[fixed[0]].slot, scaled[fixed[0]].term
            if slot and not term and slot.kind == "loading" and slot.sources == (factor,):
                found[factor] = units
    return found


def _units(scaled: dict[int, Parameter], variance: Slot) -> list[Unit]:
    """From the rows that have a factor's scale."""
    fixed = adjacency((row.group, at) for at, row in scaled.items() if row.value)
    variances = {row.group: at for at, row in scaled.items() if row.slot == variance}
    uses = Counter(free for free, _ in {(row.free, row.group) for row in scaled.values() if row.free is not None})
    if max(uses.values(), default=1) == 1 and fixed.keys() == variances.keys():
        return [Unit(fixed[group], at) for group, at in variances.items()]
    return [Unit([at for own in fixed.values() for at in own], at) for at in list(variances.values())[:1]]


def sharing_a_unit(factors: Iterable[str], rows: Iterable[Parameter]) -> list[list[str]]:
    """The sets of factors that tied loadings link."""
    loadings = [(row.free, row.slot) for row in rows if row.slot and row.slot.kind == "loading" and not row.term]
    return linked_by_keys(factors, [(free, slot.sources[0]) for free, slot in loadings])


def _has_scale_of(row: Parameter, names: set[str]) -> bool:
    if not row.slot or names.isdisjoint(row.slot.variables):
        return False
    return not (row.term and row.slot.kind in ("variance", "covariance"))


def doubtful(problem: Problem, markers: dict[str, Marker], far_terms: Collection[str]) -> dict[str, Marker]:
    """Those that look weak at the start, or whose loading is moderated by a term far from 0."""
    parameters, found = problem.likelihood.parameters, {}
    for factor, marker in markers.items():
        sizes = {
            row.slot: abs(problem.start[index] if index >= 0 else row.value or 0) / problem.units[row.slot.target]
            for row, index in zip(parameters.rows, parameters.index)
            if row.slot and row.slot.kind == "loading" and row.slot.sources == (factor,) and not row.term
        }
        slot = parameters.rows[marker[0].loadings[0]].slot
        far = any(row.slot == slot and row.term in far_terms for row in parameters.rows)
        if slot and (far or sizes[slot] < WEAK * max(sizes.values())):
            found[factor] = marker
    return found


def with_fixed_variances(rows: list[Parameter], markers: dict[str, Marker]) -> list[Parameter]:
    rows = list(rows)
    for unit in (unit for marker in markers.values() for unit in marker):
        variance = rows[unit.variance]
        rows[unit.variance] = replace(variance, free=None, value=1.0)
        for at in unit.loadings:
            rows[at] = replace(rows[at], free=variance.free, value=None)
    return rows


def weak_markers(solution: Solution, markers: dict[str, Marker]) -> Iterator[Diagnosis]:
    """`solution` is the one with fixed variances."""
    if not markers:
        return
    found = solution.estimate(solution.parameters.values)
    for factor, at in ((factor, unit.loadings[0]) for factor, marker in markers.items() for unit in marker):
        if np.abs(found.est[at]) < DETERMINED * found.se[at]:
            row = solution.model.parameters[at]
            cause = f"{row.name} sets the scale of {factor}, but cannot be told from 0 where every term is 0"
            remedy = (
                "Tests of the other loadings and the variance do not hold. Add `@std_lv`, or choose another marker."
            )
            yield Diagnosis(DiagnosisKind.WEAK_MARKER, cause, remedy, (row.name,), row.span, untrustworthy=False)
