"""The configural, metric, scalar and strict sequence, over groups or over covariates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mnlfa_lang.errors import ModelError
from mnlfa_lang.estimation.comparison import Test, likelihood_ratio
from mnlfa_lang.estimation.solve import Fitted
from mnlfa_lang.ir.graph import adjacency
from mnlfa_lang.ir.model import Model, Slot
from mnlfa_lang.progress import progress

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


class Sequencer:
    """With no `terms`, the model's groups are compared."""

    def __init__(self, model: Model, terms: Sequence[str], refit: Refit) -> None:
        self.model, self.terms, self.refit = model, " + ".join(terms), refit
        items = {item.name: item for item in model.items}
        used = dict.fromkeys(row.slot for row in model.parameters if row.slot and row.value != 0)
        loadings = [slot for slot in used if slot.kind == "loading" and slot.target in items]
        if not loadings:
            raise ModelError("invariance needs a factor", "Add a statement such as `f =~ y1 + y2 + y3`.")
        indicators = list(dict.fromkeys(slot.target for slot in loadings))
        self.loadings: dict[str, list[Slot]] = adjacency((slot.sources[0], slot) for slot in loadings)  # type: ignore[type-var, assignment]
        self.slots = {
            "metric": loadings,
            "scalar": [Slot("intercept", name) for name in indicators],
            "strict": [slot for slot in used if slot.kind == "variance" and slot.target in indicators],
        }
        self.correlations = [slot for slot in used if slot.kind == "covariance"]
        if terms and len(self.loadings) < len(model.factors):
            raise ModelError(
                "invariance over covariates needs every factor to have items", "Test the first-order model."
            )

    def run(self, search: bool, alpha: float) -> list[Step]:
        with progress("Invariance") as advance:
            steps = [Step("configural", self._fit("configural", ()), None, None, ())]
            for level in (level for level, slots in self.slots.items() if slots):
                previous = steps[-1]
                # An intercept is not comparable where the item's loading is not.
                following = [Slot("intercept", slot.target) for slot in previous.freed if level == "scalar"]
                steps.append(self._step(level, level, previous, (*previous.freed, *dict.fromkeys(following))))
                partial = steps[-1]
                while search and partial.test and partial.test.p < alpha and partial.test.df > 1:
                    tried = [
                        (self._fit(level, (*partial.freed, slot)), slot)
                        for slot in self._releasable(level, partial.freed)
                    ]
                    gains = [(fitted.solution.loglik, slot) for fitted, slot in tried if fitted.solution.trustworthy]
                    if not gains:
                        break
                    partial = self._step(
                        f"partial {level}", level, previous, (*partial.freed, max(gains, key=lambda gain: gain[0])[1])
                    )
                    advance(partial.name)
                steps += [partial] * (partial is not steps[-1])
                advance(level)
        return steps

    def _step(self, name: str, level: str, previous: Step, freed: tuple[Slot, ...]) -> Step:
        fitted = self._fit(level, freed)
        return Step(name, fitted, likelihood_ratio(fitted, previous.fitted, known_nested=True), previous.name, freed)

    def _releasable(self, level: str, freed: tuple[Slot, ...]) -> list[Slot]:
        held = [slot for slot in self.slots[level] if slot not in freed]
        sizes = [{slot.target for slot in slots} & {slot.target for slot in held} for slots in self.loadings.values()]
        needed = {name for names in sizes if len(names) <= MIN_INVARIANT and level != "strict" for name in names}
        return [slot for slot in held if slot.target not in needed]

    def _fit(self, level: str, freed: Sequence[Slot]) -> Fitted:
        reached = list(LEVELS)[1 : list(LEVELS).index(level) + 1]
        if self.terms:
            return self.refit(self._moderation(reached, freed), {})
        partial = [*self.model.options.partial, *(slot.parameter_name() for slot in freed)] if reached else []
        return self.refit("", {"equal": [LEVELS[name] for name in reached], "partial": partial})

    def _moderation(self, reached: list[str], freed: Sequence[Slot]) -> str:
        """Impact is always there, with an item of each factor as its anchor, so that every step nests exactly."""
        anchors: dict[str, Slot] = {}
        for factor, slots in self.loadings.items():
            taken = {slot.target for slot in (*anchors.values(), *freed)}
            anchors[factor] = next((slot for slot in slots if slot.target not in taken), slots[0])
        held = {*anchors.values(), *(Slot("intercept", slot.target) for slot in anchors.values())}
        moderated = [Slot(kind, factor) for factor in self.loadings for kind in ("intercept", "variance")]  # type: ignore[arg-type]
        moderated += self.correlations
        for level, slots in self.slots.items():
            moderated += [slot for slot in slots if (slot in freed if level in reached else slot not in held)]
        return "".join(f"\n{slot.parameter_name('_').removesuffix('_')} {self.terms}" for slot in moderated)
