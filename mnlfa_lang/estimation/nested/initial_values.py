"""Starting values for nested data: level 1 as if the rows were independent, then level 2 from the units' effects."""

from collections.abc import Collection
from dataclasses import replace

import msgspec
import numpy as np

from mnlfa_lang.data.sample import Sample
from mnlfa_lang.data.units import in_every_row
from mnlfa_lang.estimation.initial_values import InitialValues, initial_values
from mnlfa_lang.ir.graph import adjacency
from mnlfa_lang.ir.model import Item, Model, Slot
from mnlfa_lang.ir.validation import unit_effects

RIDGE = 1.0  # rows' worth of shrinkage
LEAST_SHARE, MOST_SHARE = 0.05, 0.8  # of a variable's variance, for its random effects


def nested_initial_values(model: Model, sample: Sample) -> InitialValues:
    units = np.unique(np.arange(len(sample.weights)) if sample.units is None else sample.units, return_inverse=True)[1]
    rows_own = [name for name in model.variables if name not in model.shared]
    values = np.array([row.value or row.start or 0.0 for row in model.parameters])
    responses = {name: each.astype(float) for name, each in sample.by_item(model).items()}
    effects: dict[str, np.ndarray] = {}
    scales = {}
    # A part between units is the unit's mean, and level 1 is better off without it.
    for link in (link for link in model.links if link.sources[0].startswith("between(")):
        if next(item.normal for item in model.items if item.name == link.target):
            own = responses[link.target]
            means = _unit_effects(own - _mean(own), np.ones((1, len(own))), units, ridge=0.1)[0]
            effects[link.sources[0]], responses[link.target] = means, own - means[units]
            scales[link.sources[0]] = float(np.nan_to_num(np.nanstd(own))) or 1.0
    scales |= _start_level(model, sample, rows_own, responses, values)

    proxies = _Proxies(model, responses, values, scales)
    links = [link for link in model.links if link.sources[0] in model.shared and link.sources[0] not in effects]
    for target, own_links in adjacency((link.target, link) for link in links).items():
        terms = [next(row.term for row in model.parameters if row.slot == link and row.value) for link in own_links]
        design = sample.covariates.design([model.design_column(term, None) for term in terms])
        sizes = np.sqrt((design**2).mean(axis=1))
        design = design / np.where(sizes > 0, sizes, 1.0)[:, None]
        proxy = proxies.of(target, less={link.target for link in links})
        found = _unit_effects(proxy, design, units, RIDGE)
        share = np.var((found[:, units] * design).sum(axis=0)) / (_mean(proxy**2) or 1.0)
        for at, row in enumerate(model.parameters):
            if row.slot == Slot("variance", target) and not row.term and row.free is not None and row.start is None:
                values[at] *= 1 - np.clip(share, LEAST_SHARE, MOST_SHARE)
        for link, effect, size in zip(own_links, found, sizes):
            effects[link.sources[0]] = effect / (size or 1.0)
            scales[link.sources[0]] = scales[target] / (size or 1.0)

    first_rows = np.unique(units, return_index=True)[1]
    for name, effect in effects.items():  # none may be constant, nor follow from the others
        noise = np.random.default_rng(len(responses)).normal(size=len(effect))
        responses[name] = (effect + np.sqrt(LEAST_SHARE / 2) * scales[name] * noise)[units]
    by_unit = {name: in_every_row(responses[name], units)[first_rows] for name in model.shared if name in responses}
    found_scales = _start_level(model, sample.take(first_rows), model.shared, by_unit, values)
    return InitialValues(
        _with_means(model, sample, values), dict.fromkeys(unit_effects(model), 1.0) | scales | found_scales
    )


def _with_means(model: Model, sample: Sample, values: np.ndarray) -> np.ndarray:
    """Intercepts at either level add up, so they are found together, given the rest."""
    rows = (
        msgspec.structs.replace(row, start=value) if row.slot and row.slot.kind not in ("intercept", "extra") else row
        for row, value in zip(model.parameters, values)
    )
    return initial_values(msgspec.structs.replace(model, parameters=tuple(rows)), sample).values


def _start_level(
    model: Model, sample: Sample, names: Collection[str], responses: dict[str, np.ndarray], values: np.ndarray
) -> dict[str, float]:
    """Sets one level's `values`, taking every variable with responses as observed. Returns their units."""
    chosen = [at for at, row in enumerate(model.parameters) if row.slot and set(names) >= set(row.slot.variables)]
    items = {item.name: item for item in model.items}
    level = msgspec.structs.replace(
        model,
        factors=tuple(name for name in names if name not in responses),
        items=tuple(items.get(name, Item(name, "continuous")) for name in names if name in responses),
        parameters=tuple(model.parameters[at] for at in chosen),
        nesting=None,
    )
    if not level.items:
        for at in chosen:
            row = model.parameters[at]
            values[at] = values[at] or float(row.value is None and not row.term and row.slot in model.logged_slots)
        return dict.fromkeys(names, 1.0)
    values[chosen], units = initial_values(
        level, replace(sample, responses=np.array([responses[i.name] for i in level.items]))
    )
    return units


class _Proxies:
    """For each level-1 variable, a rough value in every row, centred and on the variable's own scale."""

    def __init__(self, model: Model, responses: dict[str, np.ndarray], values: np.ndarray, scales: dict[str, float]):
        self.responses, self.scales = responses, scales
        self.loadings = {
            (row.slot.sources[0], row.slot.target): value
            for row, value in zip(model.parameters, values)
            if row.slot and row.slot.kind == "loading" and not row.term and value and row.slot.target in scales
        }
        self.size = len(next(iter(responses.values())))

    def of(self, name: str, less: Collection[str] = (), seen: tuple[str, ...] = ()) -> np.ndarray:
        """Without what it owes to the factors in `less`."""
        if name in self.responses:
            own = self.responses[name]
        else:
            indicators = {item: value for (factor, item), value in self.loadings.items() if factor == name}
            parts = [
                np.sign(value) * self.of(item, seen=(*seen, name)) / self.scales[item]
                for item, value in indicators.items()
                if item not in seen
            ]
            own = np.nansum([np.zeros(self.size), *parts], axis=0)
        own = own - _mean(own)
        own = own * self.scales[name] / (np.sqrt(_mean(own**2)) or 1.0)
        for factor, item in self.loadings:
            if item == name and factor in less:
                slope = _mean(own * (common := self.of(factor))) / (_mean(common**2) or 1.0)
                own = own - slope * common
        return own


def _mean(values: np.ndarray) -> float:
    seen = values[~np.isnan(values)]
    return float(seen.mean()) if seen.size else 0.0


def _unit_effects(values: np.ndarray, design: np.ndarray, units: np.ndarray, ridge: float) -> np.ndarray:
    """[column, unit]: each unit's own ridge regression."""
    design, values = design * ~np.isnan(values), np.nan_to_num(values)
    gram = np.array([[np.bincount(units, first * second) for first in design] for second in design]).T
    cross = np.array([np.bincount(units, column * values) for column in design]).T
    return np.linalg.solve(gram + ridge * np.eye(len(design)), cross[:, :, None])[:, :, 0].T
