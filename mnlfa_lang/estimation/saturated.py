"""The saturated and the baseline model of one group, for normal responses."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mnlfa_lang.compiler.gaussian import LOG_TWO_PI
from mnlfa_lang.data.compression import Rows, row_classes, sufficient_rows
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.estimation.information import ScoreSums

MAX_EM_STEPS = 5000
ROWS_AT_ONCE = 1024


class Normal(NamedTuple):
    """Responses with the means `coefficients @ design` and one covariance matrix."""

    coefficients: np.ndarray  # [item, column]
    covariance: np.ndarray


class _Block(NamedTuple):
    span: slice
    precision: np.ndarray  # [row, item, item], 0 where a response is missing
    pulls: np.ndarray  # [row, item]: the precision times the residuals
    loglik: np.ndarray


class Unrestricted:
    """The design keeps the constant and the independent columns, standardised."""

    def __init__(self, persons: Rows) -> None:
        share = persons.weights / persons.weights.sum()
        centred = persons.design[1:] - persons.design[1:] @ share[:, None]
        sd = np.sqrt(centred**2 @ share)
        varying = sd > 1e-9 * np.abs(persons.design[1:]).max(axis=1)
        standard = centred[varying] / sd[varying, None]
        root = np.linalg.qr((standard * np.sqrt(share)).T, mode="r")
        kept: list[int] = []
        for column in range(len(standard)):
            kept += [column] * int(np.linalg.matrix_rank(root[:, [*kept, column]], tol=1e-9) > len(kept))
        self.persons = persons._replace(design=np.vstack([persons.design[0], standard[kept]]))
        self.rows = sufficient_rows(self.persons, np.arange(len(kept) + 1) > 0)
        design, weights = self.rows.design, self.rows.weights
        self.n, self.gram = weights.sum(), (design * weights) @ design.T / weights.sum()
        seen = ~np.isnan(self.rows.responses)
        self.n_items, self.complete = len(seen), bool(seen.all())
        self.together = 1.0 * seen @ seen.T > 0
        self._patterns: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}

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
        for _ in range(MAX_EM_STEPS):
            if (
                not np.isfinite(fit.covariance / sd / sd[:, None]).all()
                or np.linalg.eigvalsh(fit.covariance / sd / sd[:, None])[0] < 1e-10
            ):
                return None
            loglik, cross, spread = 0.0, 0.0, 0.0
            for block in self._blocks(fit, self.rows):
                weights = self.rows.weights[block.span]
                loglik += block.loglik @ weights
                cross += self.rows.design[:, block.span] * weights @ block.pulls / self.n
                spread += (block.pulls.T * weights @ block.pulls - np.tensordot(weights, block.precision, 1)) / self.n
            if loglik - last < 1e-7:
                return fit
            change, last = np.linalg.solve(self.gram, cross @ fit.covariance).T, loglik
            covariance = fit.covariance + fit.covariance @ spread @ fit.covariance - change @ self.gram @ change.T
            fit = Normal(fit.coefficients + change, (covariance + covariance.T) / 2)
        return None

    def loglik(self, fit: Normal) -> float:
        return float(sum(block.loglik @ self.rows.weights[block.span] for block in self._blocks(fit, self.rows)))

    def robust_trace(self, fit: Normal, saturated: bool, sample: Sample, members: np.ndarray) -> float:
        """Of the inverse observed information times the scores' covariance. `members` are this group's rows."""
        (a, b), p, size = self.pairs(saturated), self.n_items, self.n_items + len(self.gram)
        sd = np.sqrt(np.diag(fit.covariance))

        def standard(block: _Block, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
            precision = np.pad(block.precision * sd * sd[:, None], ((0, 0), (0, size - p), (0, size - p)))
            return precision, np.hstack([block.pulls * sd, rows.design[:, block.span].T])

        products = np.zeros((size**2, size**2))
        for block in self._blocks(fit, self.rows):
            precision, u = standard(block, self.rows)
            weighted = precision.reshape(len(u), -1).T * self.rows.weights[block.span]
            products += weighted @ (u[:, :, None] * u[:, None] - precision / 2).reshape(len(u), -1)
        products += products.T
        information = (
            products[a[:, None] * size + a, b[:, None] * size + b]
            + products[a[:, None] * size + b, b[:, None] * size + a]
        )
        sums = ScoreSums(sample.clusters, len(a))
        for block in self._blocks(fit, self.persons):
            u = np.hstack([block.pulls * sd, self.persons.design[:, block.span].T])
            within = np.where(b < p, sd[a] * sd[np.minimum(b, p - 1)], 0.0)
            scores = u[:, a] * u[:, b] - block.precision[:, a, np.minimum(b, p - 1)] * within
            sums.add(members[block.span], scores * self.persons.weights[block.span, None])
        ridge = 1e-12 * self.n * np.eye(len(a))
        return float(np.trace(np.linalg.solve(information + ridge, sums.covariance(sample.groups))))

    def _blocks(self, fit: Normal, rows: Rows) -> Iterator[_Block]:
        for start in range(0, len(rows.weights), ROWS_AT_ONCE):
            span = slice(start, start + ROWS_AT_ONCE)
            residuals = (rows.responses[:, span] - fit.coefficients @ rows.design[:, span]).T
            if (id(rows), start) not in self._patterns:
                classes = row_classes(1.0 * np.isnan(residuals.T))
                self._patterns[id(rows), start] = (
                    classes,
                    ~np.isnan(residuals[np.unique(classes, return_index=True)[1]]),
                )
            classes, seen = self._patterns[id(rows), start]
            both = seen[:, :, None] & seen[:, None]
            covariances = np.where(both, fit.covariance, np.eye(self.n_items))
            precision, residuals = (np.linalg.inv(covariances) * both)[classes], np.nan_to_num(residuals)
            pulls = np.einsum("nij,nj->ni", precision, residuals)
            constant = np.linalg.slogdet(covariances)[1] + seen.sum(axis=1) * LOG_TWO_PI
            yield _Block(span, precision, pulls, -(constant[classes] + (pulls * residuals).sum(axis=1)) / 2)
