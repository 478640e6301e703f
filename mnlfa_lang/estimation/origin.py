"""Covariates far from 0, such as age in years.

A factor's mean and variance are fixed where every term is 0. If no one is near there, the maximum lies in a long,
curved valley. So the model is first fitted with them fixed at the covariates' means, and the factor is then shifted
and stretched to where the model has it.
"""

from graphlib import CycleError, TopologicalSorter

import numpy as np
from msgspec.structs import replace

from mnlfa_lang.compiler.likelihood import Likelihood
from mnlfa_lang.ir.expression import number
from mnlfa_lang.ir.graph import adjacency
from mnlfa_lang.ir.model import Model, Slot, Term

FAR = 2.0  # SDs between 0 and a term's mean


class Recentring:
    """`model` has the same parameter vector as the original, and `restore` takes the one's values to the other's."""

    def __init__(self, likelihood: Likelihood, far: float = FAR) -> None:
        self.parameters, original = likelihood.parameters, likelihood.model
        rows = self.rows = original.parameters
        self.offsets: dict[int, float] = {}  # by row
        impact = [
            (at, row.term)
            for at, row in enumerate(rows)
            if row.term
            and row.slot
            and row.slot.kind in ("intercept", "variance")
            and row.slot.target in original.factors
            if rows[self.parameters.baselines[row.slot, row.group]].value is not None
        ]
        terms = {term.name: term for term in original.terms}
        means = {}
        for name in dict.fromkeys(name for _, name in impact):
            column = likelihood.sample.covariates.design([terms[name].expression])[0]
            if column.std() > 0 and far * column.std() < abs(column.mean()):
                means[name] = float(column.mean())
        self.offsets = {at: means[name] for at, name in impact if name in means}
        self.names = list(means)
        centred = [Term(f"centred {name}", terms[name].expression - number(mean), name) for name, mean in means.items()]
        moved = (replace(row, term=f"centred {row.term}") if at in self.offsets else row for at, row in enumerate(rows))
        self.model: Model = replace(original, terms=(*original.terms, *centred), parameters=tuple(moved))
        self.position = {(row.slot, row.term, row.group): at for at, row in enumerate(rows)}

    def restore(self, vectors: np.ndarray) -> np.ndarray:
        """[entry, point]. It is exact if the model does not care about the factors' origin and scale."""
        index = self.parameters.index
        values = np.where((index >= 0)[:, None], vectors[index], [[row.value or 0.0] for row in self.rows])
        for factor in self._factors():
            self._stretch(values, factor, np.exp(self._offset(values, Slot("variance", factor)) / 2))
        taken = {factor: self._offset(values, Slot("intercept", factor)) for factor in self.model.factors}
        for factor in self._factors():
            if (at := self._fixed_baseline(Slot("intercept", factor))) is not None:
                # Stretching it, and shifting its predictors, have moved a mean that has to stay where it is fixed.
                self._shift(values, factor, taken[factor] + self.rows[at].value - values[at])
        return values[self.parameters.first_rows]

    def stretches(self, vector: np.ndarray) -> dict[str, float]:
        values = vector[self.parameters.index][:, None]
        return {f: float(np.exp(self._offset(values, Slot("variance", f))[0] / 2)) for f in self.model.factors}

    def _factors(self) -> list[str]:
        """Predictors first, as shifting one moves the mean of what it predicts."""
        slopes = (slot for slot in self.model.slots if slot.kind in ("loading", "path"))
        sources = adjacency((slot.target, slot.sources[0]) for slot in slopes)
        try:
            order = list(TopologicalSorter(sources).static_order())
        except CycleError:
            order = list(self.model.factors)
        return [name for name in order if name in self.model.factors]

    def _fixed_baseline(self, slot: Slot) -> int | None:
        """Its row in the first group that fixes it."""
        rows = (self.position[slot, "", group] for group in self.model.groups)
        return next((at for at in rows if self.rows[at].value is not None), None)

    def _offset(self, values: np.ndarray, slot: Slot) -> np.ndarray:
        """What centring took from a slot's fixed baseline."""
        at = self._fixed_baseline(slot)
        own = (
            []
            if at is None
            else [
                row
                for row in self.offsets
                if (self.rows[row].slot, self.rows[row].group) == (slot, self.rows[at].group)
            ]
        )
        return np.array([self.offsets[row] for row in own]) @ values[own]

    def _stretch(self, values: np.ndarray, factor: str, by: np.ndarray) -> None:
        for at, row in enumerate(self.rows):
            if not row.slot or row.slot.kind in ("covariance", "extra"):
                continue
            if row.slot.kind != "variance":
                values[at] *= by ** ((row.slot.target == factor) - row.slot.sources.count(factor))
            elif row.slot.target == factor and not row.term:
                values[at] += 2 * np.log(by)

    def _shift(self, values: np.ndarray, factor: str, by: np.ndarray) -> None:
        items = {item.name: item for item in self.model.items}
        for at, row in enumerate(self.rows):
            if row.slot == Slot("intercept", factor) and not row.term and row.value is None:
                values[at] += by
            elif row.slot and row.slot.kind in ("loading", "path") and row.slot.sources == (factor,):
                item = items.get(row.slot.target)
                if (target := self.position.get((Slot("intercept", row.slot.target), row.term, row.group))) is not None:
                    values[target] -= values[at] * by
                elif item and item.traits.shift and not row.term:
                    for slot, sign in zip(item.extra_slots, item.traits.shift(len(item.categories))):
                        values[self.position[slot, "", row.group]] -= sign * values[at] * by
