"""The saturated and the baseline model of one group, for normal responses."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mnlfa_lang.data.compression import Rows, independent_columns, row_classes, sufficient_rows, triangular_root
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.engine.kernels.gaussian import LOG_TWO_PI
from mnlfa_lang.estimation.covariance import ScoreSums

MAX_EM_STEPS = 5000
ROWS_AT_ONCE = 1024


class Normal(NamedTuple):
    """Responses with the means `coefficients @ design` and one covariance matrix."""

    coefficients: np.ndarray  # [item, column]
    covariance: np.ndarray


class _Block(NamedTuple):
    span: slice
    patterns: np.ndarray  # [row]: which responses it has
    precision: np.ndarray  # [pattern, item, item], 0 where a response is missing
    weighted_residuals: np.ndarray  # [row, item]: the precision matrix times the residuals
    loglik: np.ndarray


def _independent_design(persons: Rows) -> np.ndarray:
    """The constant, and standardised, each column that is not a combination of those before it."""
    constant, columns = persons.design[0], persons.design[1:]
    share = persons.weights / persons.weights.sum()
    centred = columns - columns @ share[:, None]
    sd = np.sqrt(centred**2 @ share)
    varying = sd > 1e-9 * np.abs(columns).max(axis=1)
    standard = centred[varying] / sd[varying, None]
    root = triangular_root((standard * np.sqrt(share)).T)
    return np.vstack([constant, standard[independent_columns(root)]])


def _numbered(first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    """A symmetric table of each pair's position in the list, and of the position after the last for other pairs."""
    table = np.full((size, size), len(first))
    table[first, second] = table[second, first] = np.arange(len(first))
    return table


class Unrestricted:
    """One group's rows, and the two models that bracket every structural model of them."""

    def __init__(self, persons: Rows) -> None:
        self.persons = persons._replace(design=_independent_design(persons))
        self.rows = sufficient_rows(self.persons, np.arange(len(self.persons.design)) > 0)
        design, weights = self.rows.design, self.rows.weights
        self.n, self.gram = weights.sum(), (design * weights) @ design.T / weights.sum()
        seen = ~np.isnan(self.rows.responses)
        self.n_items, self.complete = len(seen), bool(seen.all())
        self.together = 1.0 * seen @ seen.T > 0
        self._patterns: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # of `rows`, by the start of a block

    def pairs(self, saturated: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each parameter as an item and another item or a design column (numbered after the items)."""
        used = np.zeros((self.n_items, self.n_items + len(self.gram)), bool)
        used[:, : self.n_items] = np.triu(self.together) if saturated else np.eye(self.n_items)
        used[:, self.n_items : None if saturated else self.n_items + 1] = True
        first, second = np.nonzero(used)
        return first, second

    def baseline(self) -> Normal:
        responses, weights = self.rows.responses, self.rows.weights
        counts = ~np.isnan(responses) @ weights
        means = np.nan_to_num(responses) @ weights / counts
        coefficients = np.zeros((self.n_items, len(self.gram)))
        coefficients[:, 0] = means
        return Normal(coefficients, np.diag(np.nan_to_num(responses - means[:, None]) ** 2 @ weights / counts))

    def saturated(self) -> Normal | None:
        """By EM, which takes one step if nothing is missing. None if the maximum does not exist."""
        fit, last = self.baseline(), -np.inf
        sd = np.sqrt(np.diag(fit.covariance))
        for step in range(MAX_EM_STEPS):
            standard = fit.covariance / sd / sd[:, None]
            if not np.isfinite(standard).all() or np.linalg.eigvalsh(standard)[0] < 1e-10:
                return None
            if step and self.complete:
                return fit
            loglik, cross, spread = 0.0, 0.0, 0.0
            for block in self._blocks(fit):
                weights = self.rows.weights[block.span]
                loglik += block.loglik @ weights
                cross += self.rows.design[:, block.span] * weights @ block.weighted_residuals / self.n
                precision = np.tensordot(np.bincount(block.patterns, weights), block.precision, 1)
                spread += (block.weighted_residuals.T * weights @ block.weighted_residuals - precision) / self.n
            if loglik - last < 1e-7:
                return fit
            change, last = np.linalg.solve(self.gram, cross @ fit.covariance).T, loglik
            covariance = fit.covariance + fit.covariance @ spread @ fit.covariance - change @ self.gram @ change.T
            fit = Normal(fit.coefficients + change, (covariance + covariance.T) / 2)
        return None

    def loglik(self, fit: Normal) -> float:
        return float(sum(block.loglik @ self.rows.weights[block.span] for block in self._blocks(fit)))

    def robust_trace(self, fit: Normal, saturated: bool, sample: Sample, members: np.ndarray) -> float:
        """Of the inverse observed information times the scores' covariance. `members` are this group's rows."""
        first, second = self.pairs(saturated)
        sums = ScoreSums(sample, len(first))
        for block in self._blocks(fit, of_persons=True):
            weighted_residuals, precision = self._standardised(fit, block, self.persons)
            scores = (
                weighted_residuals[first] * weighted_residuals[second] - precision[first, second][:, block.patterns]
            )
            sums.add(members[block.span], (scores * self.persons.weights[block.span]).T)
        information = self._information(fit, first, second) + 1e-12 * self.n * np.eye(len(first))
        return float(np.trace(np.linalg.solve(information, sums.covariance())))

    def _information(self, fit: Normal, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Each entry sums four products of an entry of the precision P and one of M = pulls pulls' - P / 2."""
        size, covariances = self.n_items + len(self.gram), second < self.n_items
        diagonal = (first == second)[covariances].all()
        in_p = np.diag_indices(self.n_items) if diagonal else np.triu_indices(self.n_items)
        in_m = np.triu_indices(size)
        products = np.zeros((len(in_p[0]) + 1, len(in_m[0])))  # the last row serves where P is 0
        for block in self._blocks(fit):
            weighted_residuals, precision = self._standardised(fit, block, self.rows)
            p = precision[in_p][:, block.patterns]
            m = weighted_residuals[in_m[0]] * weighted_residuals[in_m[1]] - precision[in_m][:, block.patterns] / 2
            products[:-1] += (p * self.rows.weights[block.span]) @ m.T
        p_at, m_at = _numbered(in_p[0], in_p[1], size), _numbered(in_m[0], in_m[1], size)
        orders = (first, second), (second, first)
        terms = [products[p_at[a][:, c], m_at[b][:, d]] for a, b in orders for c, d in orders]
        return np.sum(terms, axis=0)

    def _standardised(self, fit: Normal, block: _Block, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The pulls [variable, row] and precision [variable, variable, pattern], with the design after the items."""
        sd, padding = np.sqrt(np.diag(fit.covariance)), (0, len(self.gram))
        precision = np.pad((block.precision * sd * sd[:, None]).T, (padding, padding, (0, 0)))
        return np.vstack([(block.weighted_residuals * sd).T, rows.design[:, block.span]]), precision

    def _blocks(self, fit: Normal, of_persons: bool = False) -> Iterator[_Block]:
        rows, known = (self.persons, {}) if of_persons else (self.rows, self._patterns)
        for start in range(0, len(rows.weights), ROWS_AT_ONCE):
            span = slice(start, start + ROWS_AT_ONCE)
            if start not in known:
                known[start] = _patterns_in(rows.responses[:, span])
            patterns, seen = known[start]
            both = seen[:, :, None] & seen[:, None]
            covariances = np.where(both, fit.covariance, np.eye(self.n_items))
            precision = np.linalg.inv(covariances) * both
            residuals = np.nan_to_num(rows.responses[:, span] - fit.coefficients @ rows.design[:, span]).T
            weighted_residuals = (
                residuals @ precision[0] if len(seen) == 1 else (precision[patterns] @ residuals[:, :, None])[:, :, 0]
            )
            constant = np.linalg.slogdet(covariances)[1] + seen.sum(axis=1) * LOG_TWO_PI
            loglik = -(constant[patterns] + (weighted_residuals * residuals).sum(axis=1)) / 2
            yield _Block(span, patterns, precision, weighted_residuals, loglik)


def _patterns_in(responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's pattern, and what each pattern has [pattern, item]."""
    seen = ~np.isnan(responses)
    patterns = row_classes(seen)
    return patterns, seen.T[np.unique(patterns, return_index=True)[1]]
