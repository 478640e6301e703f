"""Where a model misfits: the residual correlations, the SRMSR, and the residuals that vary with a covariate."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.checks.cells import Cell
from mnlfa_lang.syntax.formatter import quote


class MomentSums:
    """A cell's mean residuals [moment] and mean implied covariances [pair]."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.residuals, self.implied = np.zeros(cell.moments.size), np.zeros(len(cell.moments.first))

    def add(self, block: np.ndarray, residuals: np.ndarray, implied: np.ndarray) -> None:
        shares = self.cell.sample.weights[block] / self.cell.n
        self.residuals += residuals @ shares
        self.implied += implied @ shares

    def correlations(self) -> tuple[np.ndarray, np.ndarray]:
        """Observed and implied [pair], among people with the same covariates."""
        moments, answered = self.cell.moments, np.where(self.cell.answered > 0, self.cell.answered, np.nan)
        first, second = moments.first, moments.second
        singles, products = np.split(self.residuals, [moments.n_singles])
        # A missing response adds next to nothing to a residual, so the mean is over those who gave it.
        shifts = moments.scoring @ singles / np.diag(answered)
        observed = self.implied + products / answered[first, second] - shifts[first] * shifts[second]

        def standardised(covariances: np.ndarray) -> np.ndarray:
            variances = covariances[first == second]
            sd = np.sqrt(np.where(variances > 1e-9 * self.implied[first == second], variances, np.nan))
            return np.clip(covariances / sd[first] / sd[second], -1, 1)

        return standardised(observed), standardised(self.implied)


def misfit_tables(
    sums: Sequence[MomentSums],
    spans: Sequence[slice],
    residual: np.ndarray,
    fitted_axes: np.ndarray,
    covariance: np.ndarray | None,
    df: int,
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, float]:
    """The items, the pairs and the residuals by covariate, each with the worst first, and the SRMSR."""
    by_pair, by_term, srmsr, n = [], [], 0.0, sum(each.cell.n for each in sums)

    def z_scores(contrasts: np.ndarray, span: slice, answered: np.ndarray, least: np.ndarray) -> np.ndarray:
        if not df:
            return np.full(len(contrasts), np.nan)
        if covariance is None:
            whole = (contrasts**2).sum(axis=1)
            variances = np.maximum(whole - ((contrasts @ fitted_axes[span]) ** 2).sum(axis=1), 1e-6 * whole)
        else:
            # The data alone would give no variance to a rare pair of responses that nobody happened to give.
            floor = least * answered * df / len(residual)
            variances = np.maximum(((contrasts @ covariance[span, span]) * contrasts).sum(axis=1), floor)
        return contrasts @ residual[span] / np.sqrt(variances)

    for totals, span in zip(sums, spans):
        cell, model = totals.cell, totals.cell.core.model
        moments, names = cell.moments, np.array([item.name for item in model.items], object)
        middle = span.start + len(cell.tested)
        group = {"group": model.groups[cell.sample.groups[0]]} if len(sums) > 1 else {}

        pairs = cell.tested - moments.n_singles
        axes = np.flatnonzero((pairs >= 0) & (moments.first != moments.second)[pairs.clip(0)])
        first, second = moments.first[pairs[axes]], moments.second[pairs[axes]]
        observed, implied = (each[pairs[axes]] for each in totals.correlations())
        least = cell.unique_variances()[axes] if covariance is not None else np.zeros(0)
        columns = {
            "name": [f"{quote(one)}~~{quote(other)}" for one, other in zip(names[first], names[second])],
            **group,
            "item": names[first],
            "other": names[second],
            "observed": observed,
            "implied": implied,
            "residual": observed - implied,
            "z": z_scores(cell.root[axes], slice(span.start, middle), cell.answered[first, second], least),
        }
        by_pair.append(pd.DataFrame(columns))
        srmsr += _root_mean_square(by_pair[-1]["residual"]) * cell.n / n

        items = np.tile([at for at, _ in cell.summary_names], len(cell.terms)).astype(int)
        contrasts = np.kron(cell.term_axes / np.linalg.norm(cell.term_axes, axis=1, keepdims=True), cell.summary_axes)
        labels = [(kind, term) for term in cell.terms for _, kind in cell.summary_names]
        least = np.tile(cell.unique_summary_variances(), len(cell.terms))
        columns = {
            "name": [f"{kind}({quote(item)})~{term}" for item, (kind, term) in zip(names[items], labels)],
            **group,
            "item": names[items],
            "term": [term for _, term in labels],
            "z": z_scores(contrasts, slice(middle, span.stop), np.diag(cell.answered)[items], least),
        }
        by_term.append(pd.DataFrame(columns))
    pair_table, term_table = _worst_first(pd.concat(by_pair)), _worst_first(pd.concat(by_term))
    return _item_table(list(names), pair_table, term_table), pair_table, term_table, srmsr


def _worst_first(table: pd.DataFrame) -> pd.DataFrame:
    ordered = table.sort_values("z", key=np.abs, ascending=False, kind="stable")
    return ordered.set_axis(list(ordered["name"]))


def _root_mean_square(values: pd.Series) -> float:
    return float(np.sqrt((values.astype(float) ** 2).mean()))


def _item_table(names: Sequence[str], pairs: pd.DataFrame, by_term: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for name in names:
        own = pairs[(pairs["item"] == name) | (pairs["other"] == name)]
        z = pd.concat([own["z"].astype(float), by_term["z"][by_term["item"] == name].astype(float)]).dropna()
        worst = (z.index[z.abs().argmax()], z.iloc[z.abs().argmax()]) if len(z) else (None, np.nan)
        rows.append((name, _root_mean_square(own["residual"]), _root_mean_square(z), *worst))
    table = pd.DataFrame(rows, columns=["name", "srmsr", "rms_z", "worst", "z"], index=list(names))
    return table.sort_values("rms_z", ascending=False, kind="stable")
