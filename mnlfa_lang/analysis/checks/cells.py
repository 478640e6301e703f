"""A group's residual moments, on axes along which the model expects them to be independent with variance 1."""

from collections.abc import Iterator

import numpy as np

from mnlfa_lang.analysis.checks.moment_covariance import moment_covariance
from mnlfa_lang.analysis.checks.moments import Expected, MomentSet
from mnlfa_lang.analysis.checks.predictors import Core, Predictors
from mnlfa_lang.analysis.checks.regression import column_basis
from mnlfa_lang.compiler.implied import SlotValues
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.ir.expression import Expr, leaves
from mnlfa_lang.ir.model import Model
from mnlfa_lang.syntax.formatter import quote

NUMBERS_AT_ONCE = 400_000
RIDGE = 1e-10  # of each moment's variance, for moments that all but repeat others


def covariate_columns(model: Model, with_groups: bool) -> dict[str, Expr]:
    """The model's terms by name, and the covariates that only formulas use."""
    columns = {term.name: term.expression for term in model.terms}
    used = {leaf.name for expression in columns.values() for leaf in leaves(expression)}
    rest = [each for each in model.covariates if each.name not in used]
    for each in [*rest, model.group] if with_groups and model.group else rest:
        dummies = {f"{quote(each.name)}[{level}]": Expr("dummy", name=each.name, level=level) for level in each.levels}
        columns |= dummies or {quote(each.name): Expr("data", name=each.name)}
    return columns


def blocks_of(rows: np.ndarray, n_items: int) -> Iterator[np.ndarray]:
    step = max(NUMBERS_AT_ONCE // n_items**2, 256)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def average_person(core: Core, rows: np.ndarray) -> Predictors:
    """The mean of these persons' predictors. It depends on no reference level, scale setting or order of the rows."""
    sample, vector = core.fitted.likelihood.sample, core.fitted.solution.vector[:, None]
    covariates, classes = sample.covariates.take(rows).distinct()
    shares = np.bincount(classes, sample.weights[rows])[None] / sample.weights[rows].sum()
    mean, covariance, extras = 0.0, 0.0, SlotValues()
    for block in blocks_of(np.arange(covariates.n_rows), len(core.model.items)):
        found, part = core.prior(covariates.take(block), vector), shares[:, block]
        mean, covariance = mean + part @ found.mean, covariance + np.tensordot(part, found.covariance, 1)
        extras = {slot: extras.get(slot, 0.0) + part @ values for slot, values in found.extras.items()}
    return Predictors(np.asarray(mean), np.asarray(covariance), extras)


class Cell:
    """The people of one group. Their vector has the tested moments, then the *summaries* times each covariate.

    An item's summaries are its score, its product with the other items, and for numbers its square: what its
    intercept, its loadings and its residual variance move. All pairs times all covariates would drown those.
    """

    def __init__(self, core: Core, rows: np.ndarray, columns: dict[str, Expr]) -> None:
        self.core, self.rows = core, rows
        self.sample: Sample = core.fitted.likelihood.sample.take(rows)
        self.n = float(self.sample.weights.sum())
        seen = ~np.isnan(self.sample.responses)
        self.answered = (seen * self.sample.weights) @ seen.T / self.n  # [item, item]: the share who gave both
        self._person = average_person(core, rows)
        self.moments = MomentSet(core.model, self._person)
        self.tested = self.moments.testable(self.answered)

        design = self.sample.covariates.design(list(columns.values()))
        varying = np.ptp(design, axis=1) > 0
        self.terms = [name for name, varies in zip(columns, varying) if varies]
        roots = np.sqrt(self.sample.weights / self.n)[:, None]
        centred = design[varying].T - design[varying] @ self.sample.weights / self.n
        basis = column_basis(roots * centred)
        self._covariates = basis / roots  # [person, axis], uncorrelated and with variance 1
        self.term_axes = (roots * centred).T @ basis
        self._whiten()

    def _whiten(self) -> None:
        from scipy.linalg import cholesky

        covariance = moment_covariance(self.moments, self._person, len(self.core.names))
        self.summary_names, summaries = self._summaries()
        among = summaries @ covariance @ summaries.T
        sd = np.sqrt(np.diag(among))
        sizes, axes = np.linalg.eigh(among / np.outer(sd, sd))
        sizes, axes = sizes[sizes > 1e-8], axes[:, sizes > 1e-8]
        self._to_summaries = (axes / np.sqrt(sizes)).T / sd @ summaries
        self.summary_axes = axes * np.sqrt(sizes)

        covariance = covariance[np.ix_(self.tested, self.tested)]
        covariance[np.diag_indices(len(covariance))] *= 1 + RIDGE
        self.root = cholesky(covariance, lower=True, overwrite_a=True)
        self.size = len(self.tested) + self._covariates.shape[1] * len(sizes)

    def _summaries(self) -> tuple[list[tuple[int, str]], np.ndarray]:
        """Each one's item and kind, and its weights [summary, moment]. Other items count by their correlations."""
        moments, covariances = self.moments, self.moments.expected(self._person).covariances[:, 0]
        first, second = moments.first, moments.second
        variances, given = covariances[first == second], self.answered[first, second] > 0
        slopes = (first != second) * given * covariances / variances[first] / variances[second]
        no_singles, no_pairs = np.zeros(moments.n_singles), np.zeros(len(first))
        found = {}
        for at in np.flatnonzero(np.diag(self.answered)).tolist():
            found[at, "mean"] = np.concatenate([moments.scoring[at], no_pairs])
            found[at, "covariances"] = np.concatenate([no_singles, slopes * ((first == at) | (second == at))])
            if moments.numeric[at]:
                found[at, "variance"] = np.concatenate([no_singles, (first == at) & (second == at)])
        found = {key: weights for key, weights in found.items() if weights.any()}
        return list(found), np.array(list(found.values()))

    def residuals(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """By block: positions in the cell, residuals [moment, person] and implied covariances [pair, person]."""
        vector = self.core.fitted.solution.vector[:, None]
        for block in blocks_of(np.arange(len(self.rows)), len(self.moments.items)):
            covariates, classes = self.sample.covariates.take(block).distinct()
            distinct = self.moments.expected(self.core.prior(covariates, vector))
            prior = Expected(*(each[:, classes] for each in distinct))
            responses = self.sample.responses[:, block]
            incomplete = self.rows[block][np.isnan(responses).any(axis=0)]
            posterior = self.moments.expected(self.core.posterior(incomplete)) if len(incomplete) else None
            yield block, self.moments.residuals(responses, prior, posterior), prior.covariances

    def whitened(self, block: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """[person, axis]: each one's unweighted part in the cell's vector."""
        by_covariate = self._covariates[block][:, :, None] * (self._to_summaries @ residuals).T[:, None]
        return np.hstack([self.on_axes(residuals).T, by_covariate.reshape(len(block), -1) / np.sqrt(self.n)])

    def on_axes(self, moments: np.ndarray) -> np.ndarray:
        """[moment, column] to [axis, column], for the tested moments alone."""
        from scipy.linalg import solve_triangular

        return solve_triangular(self.root, moments[self.tested], lower=True, check_finite=False) / np.sqrt(self.n)

    def unique_variances(self) -> np.ndarray:
        """The part of each tested moment's variance that no other moment explains."""
        from scipy.linalg.lapack import dtrtri

        return 1 / (dtrtri(self.root, lower=True)[0] ** 2).sum(axis=0)

    def unique_summary_variances(self) -> np.ndarray:
        return 1 / (np.linalg.pinv(self.summary_axes) ** 2).sum(axis=0).clip(1)

    def jacobian(self, directions: np.ndarray) -> np.ndarray:
        """[axis, direction]: how the implied moments move with the parameters, in a cell without covariates."""
        step, vector = 1e-4, self.core.fitted.solution.vector[:, None]
        covariates, slopes = self.sample.covariates.take(np.arange(1)), [np.zeros((self.moments.size, 0))]
        for block in blocks_of(np.arange(directions.shape[1]), len(self.moments.items)):
            moved = (self.core.prior(covariates, vector + side * directions[:, block]) for side in (step, -step))
            above, below = (np.vstack(self.moments.expected(each)) for each in moved)
            slopes.append((above - below) / (2 * step))
        return self.n * self.on_axes(np.hstack(slopes))
