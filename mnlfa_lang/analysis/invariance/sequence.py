"""Fits the steps in turn, tests each against the one before, and searches for partial invariance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mnlfa_lang.analysis.invariance.measurement import LEVELS, MeasurementModel
from mnlfa_lang.estimation.solve import Fitted
from mnlfa_lang.inference.comparison import likelihood_ratio, refitted_from
from mnlfa_lang.inference.statistics import Test
from mnlfa_lang.ir.model import Slot
from mnlfa_lang.progress import Advance

MIN_INVARIANT = 2  # items of each factor that the search leaves invariant

FitStep = Callable[[Sequence[str], Sequence[Slot]], Fitted]  # (the levels that hold, the slots freed from them)


@dataclass(frozen=True)
class Step:
    name: str
    fitted: Fitted
    test: Test | None  # against `against`
    against: str | None
    freed: tuple[Slot, ...]
    note: str = ""


class Sequencer:
    """With an `alpha` above 0, a step that is rejected at it frees one item at a time."""

    def __init__(self, measurement: MeasurementModel, fit: FitStep, alpha: float, advance: Advance) -> None:
        self.measurement, self.fit, self.alpha, self.advance = measurement, fit, alpha, advance

    def run(self) -> list[Step]:
        steps, levels = [Step("configural", self.fit((), ()), None, None, ())], list[str]()
        for level in (level for level in LEVELS if self.measurement.slots(level)):
            levels, previous = [*levels, level], steps[-1]
            freed = tuple(self.measurement.with_intercepts(previous.freed))
            full = self._tested(level, self.fit(levels, freed), previous, freed)
            self.advance(level)
            partial = self._search(full, previous, levels)
            steps += [full] if partial is full else [full, partial]
            if partial.test and partial.test.p < self.alpha:
                steps[-1] = replace(partial, note="It is still rejected, but the search can free nothing more.")
        return self._above_their_successors(steps)

    def _search(self, full: Step, previous: Step, levels: list[str]) -> Step:
        """Free the slot that gains the most likelihood, until the step is no longer rejected."""
        step, name = full, f"partial {full.name}"
        while step.test and step.test.p < self.alpha and step.test.df > 1:
            fits = {}
            for slots in self._releasable(full.name, step.freed):
                fitted = self.fit(levels, (*step.freed, *slots))
                self.advance(name)
                if fitted.solution.trustworthy and fitted.solution.n_parameters > step.fitted.solution.n_parameters:
                    fits[slots] = fitted
            if not fits:
                break
            best = max(fits, key=lambda slots: fits[slots].solution.loglik)
            step = self._tested(name, fits[best], previous, (*step.freed, *best))
        return step

    def _releasable(self, level: str, freed: tuple[Slot, ...]) -> list[tuple[Slot, ...]]:
        """Each with those that are tied to it."""
        held = [slot for slot in self.measurement.slots(level) if slot not in freed]
        needed: set[str] = set()
        for loadings in self.measurement.loadings.values():
            invariant = {slot.target for slot in loadings} & {slot.target for slot in held}
            if len(invariant) <= MIN_INVARIANT and level != "strict":
                needed |= invariant
        ties = {frozenset(tied := self.measurement.tied_slots(slot)): tuple(tied) for slot in reversed(held)}
        return [tied for tied in ties.values() if needed.isdisjoint(slot.target for slot in tied)]

    def _tested(self, name: str, fitted: Fitted, previous: Step, freed: tuple[Slot, ...]) -> Step:
        test = likelihood_ratio(fitted, previous.fitted, known_nested=self.measurement.is_plain)
        return Step(name, fitted, test, previous.name, freed, test.note)

    def _above_their_successors(self, steps: list[Step]) -> list[Step]:
        """A step that fits worse than a stricter one stopped at a local maximum, and starts again from that one."""
        fits = {step.name: step.fitted for step in steps}
        for step in reversed(steps):
            if step.against:
                fits[step.against] = refitted_from(fits[step.name], fits[step.against]) or fits[step.against]
        if all(fits[step.name] is step.fitted for step in steps):
            return steps
        mended = {step.name: replace(step, fitted=fits[step.name]) for step in steps}
        return [
            self._tested(step.name, step.fitted, mended[step.against], step.freed) if step.against else step
            for step in mended.values()
        ]
