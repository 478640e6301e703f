"""Starting values for the IR's rows, from the responses' correlations and means."""

import itertools
from typing import NamedTuple

import numpy as np

from mnlfa_lang.data.compression import triangular_root
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.families.family import Start
from mnlfa_lang.ir.graph import adjacency, reachable
from mnlfa_lang.ir.model import Item, Model, Parameter, Slot

MAX_ROWS = 20_000
MIN_GROUP = 20
MAX_SHARE = 0.8


class InitialValues(NamedTuple):
    values: np.ndarray  # by row of the IR, on its reported scale
    units: dict[str, float]  # each variable's SD, or 1 on a link's scale


def initial_values(model: Model, sample: Sample) -> InitialValues:
    if len(sample.weights) > MAX_ROWS:
        sample = sample.take(np.linspace(0, len(sample.weights) - 1, MAX_ROWS).astype(int))
    moments = _MomentEstimates(model, sample)
    baselines = (moments.baselines.get(row.slot, 0.0) if row.slot and not row.term else 0.0 for row in model.parameters)
    values = np.array(list(map(_given, model.parameters, baselines)))
    moments.fit_means(values)
    _start_by_group(model, sample, values)
    _order_thresholds(model, values)
    return InitialValues(values, moments.units)


def _start_by_group(model: Model, sample: Sample, values: np.ndarray) -> None:
    """Groups that share no loading may disagree on signs, and no optimiser gets from one sign to the other."""
    free = (row for row in model.parameters if row.free is not None)
    loadings = [row.free for row in free if row.slot and row.slot.kind == "loading"]
    if not model.group or len(set(loadings)) < len(loadings):
        return
    for code, group in enumerate(model.groups):
        if (sample.groups == code).sum() >= MIN_GROUP:
            own = _MomentEstimates(model, sample.take(sample.groups == code)).baselines
            for at, row in enumerate(model.parameters):
                if row.group == group and not row.term and row.slot and row.slot in own and row.slot.kind != "extra":
                    values[at] = _given(row, own[row.slot])


def _given(row: Parameter, otherwise: float) -> float:
    value = next(value for value in (row.value, row.start, otherwise) if value is not None)
    return min(max(value, -np.inf if row.lower is None else row.lower), np.inf if row.upper is None else row.upper)


class _MomentEstimates:
    """Works in standard units, where a factor is the first principal axis of its indicators, and then rescales."""

    def __init__(self, model: Model, sample: Sample) -> None:
        self.model, self.sample = model, sample
        self.index = {name: at for at, name in enumerate([*(item.name for item in model.items), *model.factors])}
        self.rows = {row.slot: row for row in reversed(model.parameters) if row.slot and not row.term}
        slopes = [slot for slot, row in self.rows.items() if slot.kind in ("loading", "path") and row.value != 0]
        self.slopes = slopes[::-1]
        seen = ~np.isnan(sample.responses)
        counts = np.maximum(seen.sum(axis=1, keepdims=True), 1)
        centred = np.where(seen, sample.responses - np.nansum(sample.responses, axis=1, keepdims=True) / counts, 0.0)
        self.standard = centred / np.sqrt(np.maximum((centred**2).sum(axis=1, keepdims=True) / counts, 1e-300))
        self.correlations = np.eye(len(self.index))
        together = np.maximum(seen.astype(np.float32) @ seen.T.astype(np.float32), 1)
        self.correlations[: len(seen), : len(seen)] = np.clip(self.standard @ self.standard.T / together, -0.95, 0.95)
        np.fill_diagonal(self.correlations, 1.0)

        indicators = adjacency((slot.sources[0], slot.target) for slot in self.slopes if slot.kind == "loading")
        order = sorted(model.factors, key=lambda factor: len(reachable([factor], indicators)))
        self.weights = np.zeros_like(self.correlations)  # [target, source]
        for factor in order:
            self._extract(factor, indicators.get(factor, []))
        self.weights /= np.sqrt(np.maximum((self.weights != 0).sum(axis=1, keepdims=True), 1))
        self._regress()
        explained = np.minimum((self.weights @ self.correlations * self.weights).sum(axis=1), 9)
        self.shares = np.clip(explained, 0.0, MAX_SHARE)
        self.weights *= np.sqrt(np.where(explained > MAX_SHARE, MAX_SHARE / np.maximum(explained, 1e-9), 1))[:, None]

        self.baselines: dict[Slot, float] = {}
        self.sd: dict[str, float] = {}  # what one standard unit is on the variable's own scale
        self.means: dict[str, float] = {}
        for item, responses in zip(model.items, sample.responses):
            self._scale_item(item, responses[~np.isnan(responses)])
        for factor in order:
            self._scale_factor(factor)
        link_scale = {item.name for item in model.items if not item.traits.in_response_units}
        self.units = {name: 1.0 if name in link_scale else sd for name, sd in self.sd.items()}
        self._rescale()

    def _extract(self, factor: str, indicators: list[str]) -> None:
        if not indicators:
            return
        rows, at = [self.index[name] for name in indicators], self.index[factor]
        reduced = self.correlations[np.ix_(rows, rows)]
        loadings = np.sqrt(np.abs(reduced - np.eye(len(rows))).max(axis=1)) if len(rows) > 1 else np.array([0.9])
        for _ in range(3 * (len(rows) > 1)):
            np.fill_diagonal(reduced, loadings**2)
            values, vectors = np.linalg.eigh(reduced)
            loadings = np.clip(vectors[:, -1] * np.sqrt(max(values[-1], 0.0)), -0.9, 0.9)
        loadings = np.copysign(np.maximum(np.abs(loadings), 0.1), loadings)
        given = np.array([_given(self.rows[Slot("loading", name, (factor,))], 0.0) for name in indicators])
        loadings *= np.copysign(1.0, np.sign(given) @ loadings if given.any() else loadings[0])
        composite = loadings / (1 - loadings**2)
        with_others = np.clip(composite @ self.correlations[rows] / (composite @ loadings), -0.85, 0.85)
        with_others[rows], with_others[at] = loadings, 1.0
        self.correlations[at] = self.correlations[:, at] = with_others
        self.weights[rows, at] = loadings

    def _regress(self) -> None:
        paths = adjacency((slot.target, slot.sources[0]) for slot in self.slopes if slot.kind == "path")
        for target, names in paths.items():
            at, sources = self.index[target], [self.index[name] for name in names]
            rest = self.correlations[at, sources] - self.weights[at] @ self.correlations[:, sources]
            ridged = self.correlations[np.ix_(sources, sources)] + 0.3 * np.eye(len(sources))
            self.weights[at, sources] = np.linalg.lstsq(ridged, rest)[0]

    def _scale_item(self, item: Item, responses: np.ndarray) -> None:
        share, start = max(self.shares[self.index[item.name]], 0.01), item.traits.start
        if start and len(responses) > 1 and responses.min() < responses.max():
            found = start(responses, len(item.categories), share, item.settings(self.model.options.link))
        else:
            step = item.traits.cumulative  # thresholds must ascend
            extras = [1.0 if extra.link == "log" else at * step for at, extra in enumerate(item.extras)]
            found = Start(0.0, extras, np.sqrt(share))
        self.sd[item.name], self.means[item.name] = found.spread / np.sqrt(share), found.intercept
        self.baselines |= dict(zip(item.extra_slots, found.extras))

    def _scale_factor(self, factor: str) -> None:
        at, variance = self.index[factor], self.rows[Slot("variance", factor)]
        given = [
            (_given(self.rows[slot], 0.0) / self.sd[slot.target], self.weights[self.index[slot.target], at])
            for slot in self.slopes
            if slot.sources == (factor,) and slot.target in self.sd
        ]
        fixed, standard = np.array([pair for pair in given if pair[0]]).reshape(-1, 2).T
        if variance.value or (variance.start and not standard.any()):  # a start near 0 is no measure of its units
            self.sd[factor] = np.sqrt(_given(variance, 1.0) / (1 - self.shares[at]))
        else:
            self.sd[factor] = np.abs(fixed) @ np.abs(standard) / (fixed @ fixed) if standard.any() else 1.0
        self.baselines[Slot("variance", factor)] = self.sd[factor] ** 2 * (1 - self.shares[at])

    def _rescale(self) -> None:
        for slot in self.slopes:
            standard = self.weights[self.index[slot.target], self.index[slot.sources[0]]]
            self.baselines[slot] = standard * self.sd[slot.target] / self.sd[slot.sources[0]]
        exogenous = np.count_nonzero(self.weights, axis=1) == 0
        pairs = [slot for slot in self.rows if slot.kind == "covariance" and self.rows[slot].value is None]
        kept = np.zeros_like(self.correlations)
        for slot in pairs:
            a, b = (self.index[name] for name in slot.variables)
            kept[a, b] = kept[b, a] = self.correlations[a, b] * (exogenous[a] and exogenous[b])
        kept /= max(1.0, -np.linalg.eigvalsh(kept)[0] / 0.8) if pairs else 1.0
        for slot in pairs:
            owns = [own for name in slot.variables if (own := Slot("variance", name)) in self.rows]
            variances = [_given(self.rows[own], self.baselines[own]) for own in owns]
            correlation = kept[tuple(self.index[name] for name in slot.variables)]
            self.baselines[slot] = correlation * np.sqrt(np.prod(variances))

    def fit_means(self, values: np.ndarray) -> None:
        """Intercepts, factor means and their covariate effects by least squares, given the slopes."""
        model, n_items = self.model, len(self.model.items)
        slopes = np.zeros_like(self.weights)
        for slot in self.slopes:
            slopes[self.index[slot.target], self.index[slot.sources[0]]] = _given(self.rows[slot], self.baselines[slot])
        sd = np.array([self.sd[item.name] for item in model.items])
        identity = np.eye(len(slopes))
        effects = np.linalg.lstsq(identity - slopes, identity, rcond=1e-300)[0][:n_items] / sd[:, None]

        rows = [(at, row, row.slot) for at, row in enumerate(model.parameters) if row.slot]
        rows = [(at, row, slot) for at, row, slot in rows if slot.kind == "intercept"]
        distinct = dict.fromkeys([("", None), *((row.term, row.group) for _, row, _ in rows)])
        keys = {key: at for at, key in enumerate(distinct)}
        columns = [model.design_column(term, group) for term, group in keys]
        design = self.sample.covariates.design(columns)
        root, lengths = triangular_root(design.T), np.maximum(np.linalg.norm(design, axis=1, keepdims=True), 1e-300)
        means = np.array([self.means[item.name] for item in model.items]) / sd
        target = np.linalg.lstsq(root.T / lengths, design @ self.standard.T / lengths, rcond=1e-11)[0].T
        target += means[:, None] * root[:, 0]

        unknown: dict[object, np.ndarray] = {}
        for at, row, slot in rows:
            moved = np.outer(effects[:, self.index[slot.target]], root[:, keys[row.term, row.group]])
            if row.value is not None or row.start is not None:
                target -= values[at] * moved
            else:
                key = row.formula or row.free
                unknown[key] = unknown.get(key, 0.0) + moved
        shifted = [item for item in model.items if item.traits.categorical]
        unknown |= {item: np.outer(effects[:, self.index[item.name]], root[:, 0]) for item in shifted}
        if not unknown:
            return
        matrix = np.array([moved.ravel() for moved in unknown.values()]).T
        norms = np.linalg.norm(matrix, axis=0)
        norms[norms == 0] = 1.0  # a term that is 0 in every row
        solution = dict(zip(unknown, np.linalg.lstsq(matrix / norms, target.ravel(), rcond=1e-11)[0] / norms))
        shifts = {slot: solution[item] for item in shifted for slot in item.extra_slots[: len(item.categories) - 1]}
        for at, row in enumerate(model.parameters):
            if row.value is None and row.start is None and row.slot:
                if row.slot.kind == "intercept":
                    values[at] = _given(row, solution[row.formula or row.free])
                elif not row.term:
                    values[at] -= shifts.get(row.slot, 0.0)


def _order_thresholds(model: Model, values: np.ndarray) -> None:
    """Move free thresholds so that they lie in order around any that are given."""
    position = {(row.slot, row.group): at for at, row in enumerate(model.parameters) if not row.term}
    for item, group in itertools.product((item for item in model.items if item.traits.cumulative), model.groups):
        rows = np.array([position[slot, group] for slot in item.extra_slots], int)
        thresholds = [model.parameters[at] for at in rows]
        given = np.flatnonzero([row.free is None or row.start is not None for row in thresholds])
        if len(given) and (np.diff(values[rows]) <= 0).any():
            steps = np.arange(len(rows))
            values[rows] = np.interp(steps, given, values[rows[given]]) + steps - np.clip(steps, given[0], given[-1])
