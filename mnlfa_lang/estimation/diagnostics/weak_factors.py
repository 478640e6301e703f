"""A factor that the data barely need fits the noise in a few residuals. It has maxima on its items and between them."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.errors import Diagnosis, DiagnosisKind, listing
from mnlfa_lang.estimation.solution import Solution
from mnlfa_lang.ir.model import Slot

SUPPORTED = 3.0  # the z of the correlation between a factor's second and third best items, given the other factors
COLLAPSED = 0.4  # the most that the other loadings can be, as shares of that of an item without a residual
INSEPARABLE = 0.5  # a residual variance's standard error, as a share of it and the factor's part together
MOST_ITEMS = 8  # onto which one factor is tried


class WeakFactor(NamedTuple):
    """Positions among the model's parameters, in one group. The items are in falling order of their loadings."""

    name: str
    variance: int
    loadings: np.ndarray
    residuals: np.ndarray

    def own_variances(self, values: np.ndarray) -> np.ndarray:
        """What the other factors leave of each item's."""
        return values[self.residuals] + values[self.variance] * values[self.loadings] ** 2


def weak_factors(
    likelihood: Likelihood, vector: np.ndarray, units: dict[str, float], edges: Collection[Slot] = ()
) -> list[WeakFactor]:
    """Those of a closed form that fewer than three items support, or that have become one item's residual."""
    if not likelihood.closed_form:
        return []
    parameters, found = likelihood.parameters, {}
    baselines, items, explained = parameters.baselines, defaultdict(list), set()
    for (slot, group), at in baselines.items():
        if slot and slot.kind in ("loading", "path") and parameters.rows[at].value != 0:
            explained.add(slot.target)
            residual = baselines.get((Slot("variance", slot.target), group))
            if slot.kind == "loading" and residual is not None:
                items[slot.sources[0], group].append((at, residual, slot.target))
    with np.errstate(all="ignore"):
        values = parameters.values(vector)
        for (factor, group), rows in items.items():
            (loadings, residuals, names), variance = zip(*rows), baselines.get((Slot("variance", factor), group))
            if variance is None or len(rows) < 2 or (parameters.index[list(residuals)] < 0).all():
                continue
            sizes = np.abs(values[list(loadings)]) / [units[name] for name in names]
            order = np.argsort(-sizes)
            each = WeakFactor(factor, variance, np.array(loadings)[order], np.array(residuals)[order])
            common = values[variance] * values[each.loadings[:3][-2:]] ** 2
            shares = common / (common + values[each.residuals[:3][-2:]])
            shares[1] = max([shares[1], *_squared_correlations(parameters, values, factor, group)])
            unsupported = len(rows) > 2 and factor not in explained and likelihood.n_obs * shares.prod() < SUPPORTED**2
            unsupported = unsupported and _baseline_is_in_data(likelihood, {factor, *names})
            collapsed = Slot("variance", names[order[0]]) in edges and sizes[order[1]] <= COLLAPSED * sizes[order[0]]
            if (unsupported or collapsed) and (parameters.index[each.loadings] >= 0).sum() >= len(rows) - 1:
                found[frozenset(parameters.index[each.loadings].tolist())] = each  # groups can share the loadings
    return list(found.values())


def _squared_correlations(
    parameters: Parameters, values: np.ndarray, factor: str, group: str | None
) -> Iterator[float]:
    """A variable that correlates with the factor supports it as a third item would."""
    for (slot, own), at in parameters.baselines.items():
        if slot.kind == "covariance" and own == group and factor in slot.variables:
            yield values[at] ** 2 / values[parameters.variance_rows(parameters.rows[at])].prod()


def _baseline_is_in_data(likelihood: Likelihood, names: set[str]) -> bool:
    """Loadings and variances in the year 0 say nothing of the people's."""
    model = likelihood.model
    rows = (row for row in model.parameters if row.slot and row.slot.kind != "intercept" and row.slot.target in names)
    design = likelihood.sample.covariates.design(
        [model.design_column(term, None) for term in {row.term for row in rows}]
    )
    return bool(((design.min(axis=1) * design.max(axis=1) <= 0) | (np.ptp(design, axis=1) == 0)).all())


def other_starts(likelihood: Likelihood, vector: np.ndarray, factor: WeakFactor) -> Iterator[np.ndarray]:
    """Those at which the factor takes most of one item's own variance, then a little of its best two's, or of all."""
    parameters = likelihood.parameters
    entries = parameters.index[np.concatenate([factor.loadings, factor.residuals])]
    with np.errstate(all="ignore"):
        values = parameters.values(vector)
    spread = values[factor.variance]
    if (entries < 0).any() or not spread > 0:  # a marker would keep its sign
        return
    own, ranks = factor.own_variances(values), np.arange(len(entries) // 2)
    signs = np.where(values[factor.loadings] < 0, -1, 1)
    on_one = [(np.where(ranks == item, 0.8, 0.002), 1) for item in ranks[:MOST_ITEMS]]
    for shares, sign in [*on_one, *((np.where(ranks < count, 0.05, 0.002), signs) for count in (2, len(own)))]:
        changed, start = values.copy(), vector.copy()
        changed[factor.loadings], changed[factor.residuals] = sign * np.sqrt(shares * own / spread), (1 - shares) * own
        with np.errstate(all="ignore"):
            start[entries] = parameters.vector(changed)[entries]
        yield start


def inseparable_factors(solution: Solution, factors: list[WeakFactor]) -> Iterator[Diagnosis]:
    """The maximum then lies on a long, curved ridge, of which the curvature at one point says little."""
    if not factors or solution.root is None:
        return
    found, rows = solution.estimate(solution.parameters.values), solution.model.parameters
    for factor in factors:
        vague = factor.residuals[found.se[factor.residuals] > INSEPARABLE * factor.own_variances(found.est)]
        if names := tuple(rows[at].name for at in vague):
            cause = f"fewer than three items support the factor {factor.name}"
            cause += f", so the data cannot tell it from {listing(names)}"
            remedy = "Those estimates, its loadings and their errors do not hold. Drop the factor, or tie its loadings."
            span = rows[factor.loadings[0]].span
            yield Diagnosis(DiagnosisKind.WEAK_FACTOR, cause, remedy, names, span, untrustworthy=False)
