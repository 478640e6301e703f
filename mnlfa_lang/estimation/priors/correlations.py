"""Priors on a connected set of baseline covariances, each of which depends on several entries of the vector."""

import itertools
from collections.abc import Iterator

import numpy as np

from mnlfa_lang.compiler.correlations import to_correlations
from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.engine.likelihood import Curvature, Evaluation
from mnlfa_lang.estimation.optimizers.constrained import slopes
from mnlfa_lang.estimation.priors.densities import array_module, density_of
from mnlfa_lang.estimation.priors.objective import NOT_ASKED
from mnlfa_lang.ir import expression as algebra
from mnlfa_lang.ir.expression import Array
from mnlfa_lang.ir.graph import components

CURVATURE_STEP, FORWARD_STEP = 1e-4, 1e-7


def is_joint(parameters: Parameters, at: int) -> bool:
    """Whether a row's prior is one of these. A tied covariance is an entry itself, but its correlation is not."""
    row = parameters.rows[at]
    if not (row.prior and row.slot and row.slot.kind == "covariance") or row.term:
        return False
    return bool(parameters.is_z[parameters.index[at]]) or row.prior.family in ("lkj", "beta")


def connected_covariances(parameters: Parameters) -> Iterator[tuple[list[str], list[int]]]:
    """In each group, the variables of each set, and its rows."""
    for group in parameters.model.groups:
        pairs = {
            at: (slot.target, slot.sources[0])
            for (slot, own), at in parameters.baselines.items()
            if slot and slot.kind == "covariance" and own == group
            if parameters.rows[at].value != 0 or parameters.index[at] >= 0
        }
        for names in components(parameters.model.variables, pairs.values()):
            if len(names) > 1:
                yield names, [at for at, pair in pairs.items() if pair[0] in names]


class CorrelationPrior:
    """`own` are the set's rows whose priors it has. It is 0 unless an LKJ prior's matrix is positive definite.

    The entries are read as `standard` @ vector, in `units`. They are few, so the derivatives are differences.
    """

    def __init__(
        self,
        parameters: Parameters,
        names: list[str],
        rows: list[int],
        own: list[int],
        standard: np.ndarray,
        units: np.ndarray,
        rounding: float,
    ) -> None:
        self.parameters, self.size, self.rounding = parameters, len(names), rounding
        self.cells = {at: tuple(map(names.index, slot.variables)) for at in rows if (slot := parameters.rows[at].slot)}
        self._places = np.zeros((self.size, self.size), int)  # in a list of 0 and the rows
        for place, (first, second) in enumerate(self.cells.values(), start=1):
            self._places[first, second] = self._places[second, first] = place
        self.priors = {at: prior for at in own if (prior := parameters.rows[at].prior)}
        self.eta = max((prior.arguments[0] for prior in self.priors.values() if prior.family == "lkj"), default=0.0)
        self.positive = any(set(block) == set(names) for block, _ in parameters.blocks)
        self.jacobian = parameters.model.options.sampled
        self.log_scales = {  # the product of the two SDs, where it matters
            at: algebra.total([parameters.linked[each] for each in parameters.variance_rows(parameters.rows[at])])
            / algebra.TWO
            for at, prior in self.priors.items()
            if prior.family not in ("lkj", "beta") or not parameters.is_z[parameters.index[at]]
        }
        expressions = [*(parameters.linked[at] for at in rows), *self.log_scales.values()]
        leaves = (leaf for each in expressions for leaf in algebra.leaves(each) if leaf.op == "entry")
        entries = sorted({int(leaf.value) for leaf in leaves})
        self.position = {entry: at for at, entry in enumerate(entries)}
        self.readings, self.units = standard[entries], units[entries]

    def evaluate(self, vector: np.ndarray, basis: np.ndarray, curvature: Curvature = "none") -> Evaluation:
        read, axes = self.readings @ vector, np.eye(len(self.units))
        (value,), (gradient,) = slopes(self._log_density, read, axes)
        along, information = self.readings @ basis, NOT_ASKED
        if curvature != "none":
            sides = [
                [slopes(self._log_density, read + s * CURVATURE_STEP * a, axes)[1][0] for a in axes] for s in (-1, 1)
            ]
            own = np.subtract(*np.array(sides)) / (2 * CURVATURE_STEP)
            sizes, directions = np.linalg.eigh(np.nan_to_num(own + own.T) / 2)
            along_own = directions.T @ along
            information = along_own.T * (sizes if curvature == "observed" else np.abs(sizes)) @ along_own
        return Evaluation(float(value), gradient @ along, information)

    def gradients(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values and gradients at [point, entry], the latter to about six digits."""
        read, size = self.readings @ vectors.T, len(self.units)
        moved = read[:, :, None] + FORWARD_STEP * np.eye(size, size + 1)[:, None]
        values = self._log_density(moved.reshape(size, -1)).reshape(len(vectors), -1)
        return values[:, -1], (values[:, :-1] - values[:, -1:]) / FORWARD_STEP @ self.readings

    def value(self, vector: Array) -> Array:
        return self._log_density((self.readings @ vector)[:, None])[0, 0]

    def _log_density(self, read: Array) -> Array:
        """[entry, point] to [1, point]"""
        xp, entries = array_module(read), read * self.units[:, None]
        total = zero = xp.zeros(read.shape[1])

        def leaf(node: algebra.Expr) -> Array:
            return entries[self.position[int(node.value)]] if node.op == "entry" else zero

        z = xp.stack([zero, *(algebra.evaluate(self.parameters.linked[at], leaf, xp) + zero for at in self.cells)])
        total = total + 0 * z.sum(axis=0)  # a tied covariance can be too large for its variances
        z = xp.nan_to_num(z)[self._places]
        correlations = to_correlations(z, xp) if self.positive else xp.tanh(z) + np.eye(self.size)[:, :, None]
        if self.eta:
            total += (self.eta - 1) * xp.log(xp.linalg.eigvalsh(xp.nan_to_num(correlations.T))).sum(axis=1)
        for at, prior in self.priors.items():
            correlation, on_covariance = correlations[self.cells[at]], prior.family not in ("lkj", "beta")
            log_scale = algebra.evaluate(self.log_scales[at], leaf, xp) if at in self.log_scales else 0.0
            if prior.family != "lkj":
                x = correlation * xp.exp(log_scale) if on_covariance else (correlation + 1) / 2
                total += density_of(prior, self.rounding).at(x)[0]
            if self.jacobian and not self.parameters.is_z[self.parameters.index[at]]:
                total -= log_scale
            elif self.jacobian:
                total += log_scale + (0.0 if self.positive else xp.log1p(-(correlation**2)))
        return (total + log_volume(z) if self.jacobian and self.positive else total)[None]


def log_volume(z: Array) -> Array:
    """The log Jacobian of `to_correlations` at [variable, variable, point], up to a constant.

    With exp(Z) = D R D, it is that of the matrix exponential, less that of the step from D and R to their product, plus
    that of Z's diagonal by log D, since the diagonal is held at 0. The first and last follow from Z's eigenvalues.
    """
    xp = array_module(z)
    values, vectors = xp.linalg.eigh(z.T)
    halves = xp.maximum(xp.abs(values[:, :, None] - values[:, None]) / 2, 1e-8)
    variances = xp.einsum("pia,pa->pi", vectors**2, xp.exp(values))
    products = vectors[:, :, :, None] * vectors[:, :, None]
    by_scales = xp.einsum("piab,pjab->pij", products * (halves / xp.tanh(halves))[:, None], products)
    pairs = itertools.combinations(range(len(z)), 2)
    of_exponential = sum(xp.log(xp.sinh(halves[:, a, b]) / halves[:, a, b]) for a, b in pairs)
    return of_exponential - (len(z) + 1) / 2 * xp.log(variances).sum(axis=1) + xp.linalg.slogdet(by_scales)[1]
