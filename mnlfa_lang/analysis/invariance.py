"""The configural, metric, scalar and strict sequence, over groups or over covariates."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mnlfa_lang.analysis.impact import moderation, structural_slots
from mnlfa_lang.errors import ModelError
from mnlfa_lang.estimation.comparison import Test, likelihood_ratio
from mnlfa_lang.estimation.solve import Fitted
from mnlfa_lang.ir.model import Model, Slot
from mnlfa_lang.progress import Advance, progress
from mnlfa_lang.syntax.formatter import quote

LEVELS = {"configural": None, "metric": "loadings", "scalar": "intercepts", "strict": "residuals"}
MIN_INVARIANT = 2  # items of each factor that the search leaves invariant

Refit = Callable[[str, Mapping[str, Any]], Fitted]  # (further model text, options)


@dataclass(frozen=True)
class Step:
    name: str
    fitted: Fitted
    test: Test | None  # against `against`
    against: str | None
    freed: tuple[Slot, ...]
    note: str = ""


class Sequencer:
    """With no `terms`, the model's groups are compared."""

    def __init__(self, model: Model, terms: Sequence[str], refit: Refit) -> None:
        self.model, self.terms, self.refit = model, " + ".join(terms), refit
        items = {item.name for item in model.items}
        used = dict.fromkeys(row.slot for row in model.parameters if row.slot and row.value != 0)
        loadings = [slot for slot in used if slot.kind == "loading" and slot.target in items]
        if not loadings:
            raise ModelError("invariance needs a factor", "Add a statement such as `f =~ y1 + y2 + y3`.")
        self.loadings: dict[str, list[Slot]] = {}
        for slot in loadings:
            self.loadings.setdefault(slot.sources[0], []).append(slot)
        if terms and len(self.loadings) < len(model.factors):
            cause = "invariance over covariates needs every factor to have items"
            raise ModelError(cause, "Test the first-order model.")
        indicators = list(dict.fromkeys(slot.target for slot in loadings))
        self.slots = {
            "metric": loadings,
            "scalar": [Slot("intercept", name) for name in indicators],
            "strict": [slot for slot in used if slot.kind == "variance" and slot.target in indicators],
        }
        self.correlations = [slot for slot in used if slot.kind == "covariance"]
        self.structural = structural_slots(model)
        stated = {row.slot for row in model.parameters if not row.term and row.origin == "user"}
        higher = (slot.sources[0] for slot in used if slot.kind == "loading" and slot.sources[0] not in self.loadings)
        # The means of the factors below it do the work of a higher-order factor's.
        self.origins = "\n".join(
            f"{quote(name)} ~ 0*1" for name in dict.fromkeys(higher) if Slot("intercept", name) not in stated
        )
        own_dif = [
            (row.name, row.slot)
            for row in model.parameters
            if terms and row.term and row.value != 0 and row.slot and row.slot.target in indicators
        ]
        self.exempt = tuple(name for name, _ in own_dif) if terms else tuple(model.options.partial)
        self.unfit_to_anchor = _with_dif(slot for _, slot in own_dif)

    @property
    def anchor_items(self) -> tuple[str, ...]:
        return tuple(slot.target for slot in self._anchors(())) if self.terms else ()

    def run(self, search: bool, alpha: float) -> list[Step]:
        """Under continuous moderation another anchor is another model, so freeing one starts the sequence again."""
        with progress("Invariance") as advance:
            while True:
                steps, anchors = self._sequence(alpha if search else 0.0, advance), self.anchor_items
                self.unfit_to_anchor |= _with_dif(steps[-1].freed)
                if self.anchor_items == anchors:
                    return steps

    def _sequence(self, alpha: float, advance: Advance) -> list[Step]:
        steps = [Step("configural", self._fit("configural", ()), None, None, ())]
        for level in (level for level, slots in self.slots.items() if slots):
            previous = steps[-1]
            # An intercept is not comparable where the item's loading is not.
            following = dict.fromkeys(Slot("intercept", slot.target) for slot in previous.freed if level == "scalar")
            freed = (*previous.freed, *following)
            full = _tested(level, self._fit(level, freed), previous, freed)
            advance(level)
            partial = self._search(full, previous, alpha, advance)
            steps += [full] if partial is full else [full, partial]
            if partial.test and partial.test.p < alpha:
                steps[-1] = replace(partial, note="It is still rejected, but the search can free nothing more.")
        return steps

    def _search(self, full: Step, previous: Step, alpha: float, advance: Advance) -> Step:
        """Free the slot that gains the most likelihood, until the step is no longer rejected."""
        step, level = full, full.name
        while step.test and step.test.p < alpha and step.test.df > 1:
            fits = {}
            for slot in self._releasable(level, step.freed):
                fitted = self._fit(level, (*step.freed, slot))
                advance(f"partial {level}")
                if fitted.solution.trustworthy:
                    fits[slot] = fitted
            if not fits:
                break
            best = max(fits, key=lambda slot: fits[slot].solution.loglik)
            step = _tested(f"partial {level}", fits[best], previous, (*step.freed, best))
        return step

    def _releasable(self, level: str, freed: tuple[Slot, ...]) -> list[Slot]:
        held = [slot for slot in self.slots[level] if slot not in freed]
        needed: set[str] = set()
        for loadings in self.loadings.values():
            invariant = {slot.target for slot in loadings} & {slot.target for slot in held}
            if len(invariant) <= MIN_INVARIANT and level != "strict":
                needed |= invariant
        return [slot for slot in held if slot.target not in needed]

    def _fit(self, level: str, freed: Sequence[Slot]) -> Fitted:
        reached = list(LEVELS)[1 : list(LEVELS).index(level) + 1]
        if self.terms:
            return self.refit(self._moderation(reached, freed), {})
        names = (slot.parameter_name() for slot in (*freed, *self.structural))
        partial = [*self.model.options.partial, *names] if reached else []
        return self.refit(self.origins, {"equal": [LEVELS[name] for name in reached], "partial": partial})

    def _anchors(self, freed: Sequence[Slot]) -> list[Slot]:
        """Each factor's first loading on an item without DIF."""
        taken, anchors = self.unfit_to_anchor | _with_dif(freed), []
        for loadings in self.loadings.values():
            anchors.append(next((slot for slot in loadings if slot.target not in taken), loadings[0]))
            taken.add(anchors[-1].target)
        return anchors

    def _moderation(self, reached: list[str], freed: Sequence[Slot]) -> str:
        """Impact is always there, with an item of each factor as its anchor, so that every step nests exactly."""
        anchors = self._anchors(freed)
        held = {*anchors, *(Slot("intercept", slot.target) for slot in anchors)}
        moderated = [slot for factor in self.loadings for slot in (Slot("intercept", factor), Slot("variance", factor))]
        moderated += [*self.correlations, *self.structural]
        for level, slots in self.slots.items():
            moderated += [slot for slot in slots if (slot in freed if level in reached else slot not in held)]
        return "\n".join(moderation(moderated, self.terms))


def _with_dif(slots: Iterable[Slot]) -> set[str]:
    return {slot.target for slot in slots if slot.kind not in ("variance", "covariance")}


def _tested(name: str, fitted: Fitted, previous: Step, freed: tuple[Slot, ...]) -> Step:
    test = likelihood_ratio(fitted, previous.fitted, known_nested=True)
    return Step(name, fitted, test, previous.name, freed, test.note)
