"""Each way to choose anchors, from the largest model to the items' tests and the estimates behind them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from mnlfa_lang.analysis.dif.anchoring.averaging import AnchorAverage
from mnlfa_lang.analysis.dif.anchoring.wide_fit import WideFit
from mnlfa_lang.analysis.dif.candidates import Candidates
from mnlfa_lang.analysis.dif.estimates import Anchored, ItemContrast
from mnlfa_lang.analysis.dif.flags import Flags, wald_tests
from mnlfa_lang.analysis.dif.item_tests import ItemTester, ItemTests, testable
from mnlfa_lang.analysis.dif.one_scale import OneScale
from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.engine.runtime import memory
from mnlfa_lang.errors import Diagnosis, DiagnosisKind, listing
from mnlfa_lang.inference.nested_tests import has_failed
from mnlfa_lang.inference.statistics import Test
from mnlfa_lang.inference.submodels import Submodels
from mnlfa_lang.progress import Advance


@dataclass
class Findings:
    """`vectors` gives, for each item, estimates in which its DIF is free, or None where that fit failed."""

    models: Submodels
    diagnoses: list[Diagnosis]
    tests: dict[str, ItemTests] = field(default_factory=dict)
    cells: dict[str, list[ItemContrast]] = field(default_factory=dict)
    estimates: Anchored | None = None
    vectors: Callable[[], dict[str, np.ndarray | None]] = dict
    anchors: list[str] = field(default_factory=list)
    screening: list[dict[str, Test]] = field(default_factory=list)

    def test_by_wald(self, items: Collection[str]) -> None:
        """Corrected for small levels, and from the contrasts' tests where a joint one cannot be had."""
        if self.estimates:
            self.tests = {item: wald_tests(*self.estimates.item(item), self.cells[item]) for item in items}

    def failures(self) -> Iterator[Diagnosis]:
        """Only an item's own overall test is essential."""
        tests = self.tests.items()
        if tests and not any(found.overall.df for _, found in tests):
            cause = "the data say nothing about any item's DIF"
            yield Diagnosis(
                DiagnosisKind.NOT_TESTED, cause, "The levels need items in common, and several clusters each."
            )
        stages = {
            "test": [(item, found.overall) for item, found in tests],
            "follow-up": [
                (item, each) for item, found in tests for each in found[1:] if each and not found.overall.note
            ],
            "test in the choice of anchors": [pair for found in self.screening for pair in found.items()],
        }
        for stage, pairs in stages.items():
            if failed := {item: test.note for item, test in pairs if has_failed(test)}:
                cause = f"there is no {stage} for {listing(failed)}, as {next(iter(failed.values()))}"
                remedy = "Use fewer terms, more anchors, or another test."
                yield Diagnosis(DiagnosisKind.NOT_TESTED, cause, remedy, untrustworthy=stage == "test")


def averaged(candidates: Candidates, untested: Collection[str], advance: Advance) -> Findings:
    average = AnchorAverage(candidates, untested, advance)
    found = _after_wide_fit(average.fit)
    if average.fit.converged:
        _test_each(found, average, candidates.items)
        found.vectors = lambda: dict.fromkeys(candidates.items, average.unshrunk())
    return found


def by_alignment(candidates: Candidates, untested: Collection[str], advance: Advance) -> Findings:
    from mnlfa_lang.analysis.dif.anchoring.alignment import aligned, check_alignable

    check_alignable(candidates)
    memory.require(memory.for_submodels(Parameters(candidates.model).size))  # its errors are whole matrices
    fit = WideFit(candidates, np.inf, advance)
    for shrunk in (True, False):
        if fit.converged:
            fit.refit(fit.mode(), shrunk)
    found = _after_wide_fit(fit)
    if fit.converged:
        _test_each(found, scale := aligned(fit, candidates, frozenset(untested)), candidates.items)
        found.vectors = lambda: dict.fromkeys(candidates.items, scale.vector)
    return found


def _after_wide_fit(fit: WideFit) -> Findings:
    found = Findings(fit.models, fit.models.diagnoses)
    if fit.models.base.converged and not fit.converged:
        cause = "the model in which every item has DIF did not converge"
        found.diagnoses.append(Diagnosis(DiagnosisKind.NOT_TESTED, cause, "Use fewer terms, or name anchors."))
    return found


def _test_each(found: Findings, estimates: AnchorAverage | OneScale, items: Sequence[str]) -> None:
    found.estimates, found.cells = estimates, {item: estimates.cells(item) for item in items}
    found.test_by_wald(items)


def against_anchors(
    tester: ItemTester, moderated: Candidates, anchors: str | list[str], share: float, alpha: float, follow_ups: bool
) -> Findings:
    """`anchors` are the items, or the strategy that chooses them. "others" chooses none."""
    found = Findings(tester.models, tester.models.diagnoses)
    if not tester.base.converged:
        return found
    if isinstance(anchors, list):
        found.anchors = anchors
    elif anchors == "rank":
        found.anchors, found.screening = tester.rank_anchors(share)
    elif anchors == "iterative":
        found.anchors, found.screening = tester.iterative_anchors(alpha)
    near = tester.against(found.anchors) if found.anchors else tester.base
    for item in (item for item in tester.candidates.items if item not in found.anchors):
        overall = tester.overall(item, near)
        found.tests[item] = tester.follow_up(item, near, overall) if follow_ups else ItemTests(overall, None, None)
    found.diagnoses += tester.doubts(found.anchors, near) if found.screening else []

    # Product indicators have no item curves, so their effect sizes are those of the model that they stand for.
    tester = tester if tester.candidates is moderated else ItemTester(moderated, "lrt", tester.advance)
    add_estimates(found, tester)
    return found


def add_estimates(found: Findings, tester: ItemTester) -> None:
    """Those against its anchors, for the items that it has tests of."""
    candidates, found.models = tester.candidates, tester.models
    near = tester.against(found.anchors) if found.anchors else tester.base
    fits = {item: near if found.anchors else tester.freeing([item], near) for item in candidates.items}
    found.vectors = lambda: {item: fit.vector if fit.converged else None for item, fit in fits.items()}
    if near.converged:
        found.estimates = OneScale.of(tester.models, candidates, near)
    found.cells = {
        item: found.estimates.cells(item) if found.estimates and found.anchors else [] for item in found.tests
    }


def final_effects(found: Findings, candidates: Candidates, flags: Flags, by_contrast: bool) -> frozenset[str]:
    """The impact and the flagged DIF. Where that would leave no anchor, the weakest evidence gives way."""
    models, first = found.models, candidates.first_effects()
    if not models.base.converged:
        return frozenset(first)
    free = models.estimable(first, ())
    if by_contrast:
        return free | models.estimable(flags.effects(candidates), free)
    for item in sorted(flags.items, key=flags.p_adjusted.__getitem__):
        own = testable(candidates, models, item)
        if found.anchors or models.can_add(own, free):
            free |= own
    return free
