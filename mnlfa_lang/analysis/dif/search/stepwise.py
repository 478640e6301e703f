"""The search of Bauer (2017, Table 2): each factor alone, then all together, trimming as it goes.

By default its items are those that `dif` would flag, so that it holds the false discovery rate.
"""

import math
from collections.abc import Collection
from typing import Literal, NamedTuple

from mnlfa_lang.analysis.dif.candidates import DIF_ROLES, Candidates, Effect, Role
from mnlfa_lang.analysis.dif.estimates import ItemContrast
from mnlfa_lang.analysis.dif.findings import averaged
from mnlfa_lang.analysis.dif.flags import Flags, flag
from mnlfa_lang.analysis.dif.item_tests import ItemTester, evidence
from mnlfa_lang.analysis.dif.small_levels import SmallLevels
from mnlfa_lang.analysis.dif.weak_levels import weak_levels, without_unbounded
from mnlfa_lang.errors import Diagnosis, DiagnosisKind, caution, listing
from mnlfa_lang.inference.nested_tests import Kind, Tester, has_failed
from mnlfa_lang.inference.statistics import Test
from mnlfa_lang.inference.submodels import Names, Submodel
from mnlfa_lang.ir.graph import adjacency
from mnlfa_lang.progress import Advance

Strategy = Literal["auto", "sequential", "simultaneous"]
JOINT = "joint"
SIMPLIFY = "Use fewer terms, or mend the model first."


class Decision(NamedTuple):
    stage: str
    action: str
    name: str
    test: str
    chisq: float
    df: int | None
    p: float
    note: str


class Stepwise:
    """After `run`, `log` has every decision and `diagnoses` what kept the search from its course."""

    def __init__(self, strategy: Strategy, alpha: float, advance: Advance) -> None:
        self.strategy, self.alpha, self.advance = strategy, alpha, advance
        self.log: list[Decision] = []
        self.diagnoses: list[Diagnosis] = []
        self._stage, self._tests = "", dict[str, Test]()

    def run(self, candidates: Candidates) -> Names:
        candidates, self.diagnoses = without_unbounded(candidates)
        correlations = candidates.names(["correlation"])
        apart, pooled = candidates.without(correlations), weak_levels(candidates, with_priors=False).pooled
        weak = weak_levels(candidates, with_priors=self.strategy == "auto")
        self.diagnoses += weak.diagnoses()
        flags = self._flags(apart, weak.reasons) if self.strategy == "auto" else None
        free = frozenset().union(*(self._alone(part, flags) for part in apart.without(pooled).parts()))
        return self._together(candidates, free, [name for name in correlations if name not in pooled])

    def _flags(self, candidates: Candidates, untested: Collection[str]) -> Flags:
        """The rate is held over all the factors' items together."""
        tests, cells = dict[str, Test](), dict[str, list[ItemContrast]]()
        for part in candidates.parts():
            self._stage, found = " + ".join(part.indicators), averaged(part, untested, self.advance)
            if found.models.base.converged:  # else the next stage says why
                for each in (*found.diagnoses, *found.failures()):
                    if each.untrustworthy:
                        self._stop(each.cause)
            tests |= {item: each.overall for item, each in found.tests.items()}
            cells |= found.cells
        flags = flag({item: test.p for item, test in tests.items()}, cells, "bh", self.alpha)
        self._tests, self.diagnoses = tests, self.diagnoses + flags.outnumbered(candidates)
        return flags

    def _alone(self, part: Candidates, flags: Flags | None) -> Names:
        self._stage = " + ".join(part.indicators)
        items = ItemTester(part, SmallLevels(part).item_test(None)[0], self.advance)
        if not items.base.converged:
            causes = "; ".join(each.cause for each in items.models.diagnoses if each.untrustworthy)
            self._stop(f"no DIF was sought, as the model without it cannot be trusted: {causes}")
            return items.base.free
        self._record("add", "impact", None, "kept at this stage whatever its significance")
        if flags:
            current = self._flag_by_average(items, flags)
        else:
            in_turn = self._flag_in_turn if self.strategy == "sequential" else self._flag_together
            current = in_turn(items, self._flag_declared(items))
        return self._trim(part, items.tester, current, [*DIF_ROLES, "residual"]).free

    def _flag_by_average(self, items: ItemTester, flags: Flags) -> Submodel:
        tests = {item: self._tests[item] for item in items.candidates.items if item in self._tests}
        for item in sorted(tests, key=lambda item: evidence(tests[item])):
            columns = ", ".join(cell.column for cell in flags.cells if cell.item == item)
            note = f"adjusted p {flags.p_adjusted[item]:.3f}" + f", by {columns}" * bool(columns)
            self._record("add" if item in flags.items else "anchor", item, tests[item], tests[item].note or note)
        free = items.base.free
        return items.models.fit(free | items.models.estimable(flags.effects(items.candidates), free), items.base)

    def _flag_declared(self, items: ItemTester) -> Submodel:
        """An item with some DIF in the model may have more. Trimming removes what it has not."""
        current = items.base
        for item in items.candidates.with_dif(items.candidates.declared):
            more = items.effects[item] - current.free and items.can_free(item, current.free)
            if more and (following := items.freeing([item], current)).converged:
                self._record("add", item, None, "the model declares some of its DIF")
                current = following
        return current

    def _flag_in_turn(self, items: ItemTester, current: Submodel) -> Submodel:
        anchors = items.eligible()
        tests = {item: items.overall(item, current) for item in anchors}
        while worst := items.worst(tests, anchors, current.free, self.alpha):
            self._record("add", worst, tests[worst])
            anchors, current = [item for item in anchors if item != worst], items.freeing([worst], current)
            tests = {item: items.overall(item, current) for item in anchors}
        self._leave_as_anchors(tests)
        return current

    def _flag_together(self, items: ItemTester, start: Submodel) -> Submodel:
        """Curran and colleagues test each item against all the others, once."""
        tests = {item: items.overall(item, start) for item in items.eligible()}
        flagged, free = list[str](), start.free
        while worst := items.worst(tests, list(tests), free, self.alpha):
            self._record("add", worst, tests.pop(worst))
            flagged, free = [*flagged, worst], free | items.effects[worst]
        current = items.freeing(flagged, start)
        # An anchor may have been significant only because the flagged items were held equal.
        self._leave_as_anchors(
            tests | {item: items.overall(item, current) for item in tests if tests[item].p < self.alpha}
        )
        return current

    def _leave_as_anchors(self, tests: dict[str, Test]) -> None:
        held = [item for item, test in tests.items() if test.p < self.alpha]
        for item in sorted(tests, key=lambda item: evidence(tests[item])):
            self._record("anchor", item, tests[item], DiagnosisKind.FEW_ANCHORS if item in held else tests[item].note)
        if held:
            cause = f"{self._stage} has too few anchors left to free the DIF of {listing(held)}"
            remedy = "The scale rests on items with DIF, so the impact may be biased. Add items, or use fewer terms."
            self.diagnoses.append(caution(DiagnosisKind.FEW_ANCHORS, cause, remedy))
        if failed := [item for item, test in tests.items() if has_failed(test)]:
            self._stop(f"{listing(failed)} could not be tested, as {tests[failed[0]].note}")

    def _together(self, candidates: Candidates, free: Names, correlations: list[str]) -> Names:
        self._stage = JOINT
        for added in (correlations, []) if correlations else ([],):
            joint = candidates.only([*free, *added])
            tester = joint.tester([effect.name for effect in joint.effects])
            if tester.models.base.converged:
                if added:
                    self._record("add", "correlations", None)
                roles: list[Role] = [*DIF_ROLES, "residual", "impact", "correlation"]
                return self._trim(joint, tester, tester.models.base, roles).free
            if added:
                cause = "the correlations stay constant, as moderating them gave no sound fit"
                remedy = "Try `@correlations positive`." if len(candidates.indicators) > 2 else "Use fewer terms."
                self._record("stop", "correlations", None, cause)
                self.diagnoses.append(caution(DiagnosisKind.SEARCH_INCOMPLETE, cause, remedy))
        self._stop("the effects were not trimmed, as the fit cannot be trusted")
        return free

    def _trim(self, candidates: Candidates, tester: Tester, current: Submodel, roles: Collection[Role]) -> Submodel:
        """Drop the least significant effect that no other contains, until all are significant."""
        kind: Kind = "wald" if self.strategy == "simultaneous" else "lrt"
        while current.converged:
            groups = _removable([effect for effect in candidates.effects if effect.name in current.free], roles)
            rough = {
                name: tester.test("wald", current.free - rows, current.free, current) for name, rows in groups.items()
            }
            kept = {}
            for name in sorted(groups, key=lambda name: evidence(rough[name]), reverse=True):
                self.advance(name)
                smaller = current.free - groups[name]
                test = tester.test(kind, smaller, current.free, current)
                if test.p >= self.alpha and (following := tester.models.fit(smaller, current)).converged:
                    self._record("drop", name, test)
                    current.forget_derivatives()
                    current = following
                    break
                kept[name] = test
            else:
                for name, test in kept.items():
                    self._record("keep", name, test, test.note)
                if failed := [name for name, test in kept.items() if has_failed(test)]:
                    cause = f"{listing(failed)} stayed in the stage {self._stage}, as {kept[failed[0]].note}"
                    self.diagnoses.append(caution(DiagnosisKind.NOT_TESTED, cause, "Check it in the final fit."))
                return current
        self._stop("the effects were not trimmed, as the fit did not converge")
        return current

    def _record(self, action: str, name: str, test: Test | None, note: str = "") -> None:
        test = test or Test(math.nan, 0, math.nan, "")
        self.log.append(Decision(self._stage, action, name, test.method, test.chisq, test.df or None, test.p, note))

    def _stop(self, cause: str) -> None:
        self._record("stop", self._stage, None, cause)
        self.diagnoses.append(
            Diagnosis(DiagnosisKind.SEARCH_INCOMPLETE, f"in the stage {self._stage}, {cause}", SIMPLIFY)
        )


def _removable(present: list[Effect], roles: Collection[Role]) -> dict[str, Names]:
    """A term's columns go together. They stay if another effect needs one, as do the main terms of impact."""
    optional = (each for each in present if not (each.role in ("impact", "correlation") and each.term.is_main))
    groups = adjacency((each.slot.parameter_name(each.term.text), each) for each in optional if each.role in roles)
    return {
        name: frozenset(effect.name for effect in effects)
        for name, effects in groups.items()
        if not any(effect.declared or any(other.needs(effect) for other in present) for effect in effects)
    }
