"""Each person's scores from the imputations, as one row."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from mnlfa_lang.data.imputations import Stack
from mnlfa_lang.data.table import Table, as_pandas_counts
from mnlfa_lang.errors import DataError
from mnlfa_lang.inference.designs.pooled_tables import pooled_estimates
from mnlfa_lang.inference.replication import seed_sequence
from mnlfa_lang.ir.model import Model

Score = Callable[[Table, int | None, int | None], pd.DataFrame]  # of a table, with any number of draws and a seed
LEAST_AGREEMENT = 0.1  # Cohen's kappa between two imputations, in the column where it is highest


def pooled_scores(
    score: Score, model: Model, stack: Stack, plausible: bool, draws: int | None, seed: int | None
) -> pd.DataFrame:
    """By Rubin's rules. Plausible values come from the imputations in turn, and by default there is one from each."""
    _check_same_order(model, stack)
    count = len(stack.parts)
    if plausible:
        total, seeds = draws or count, seed_sequence(seed).generate_state(count).tolist()
        tables = [score(part, -(-total // count), own) for part, own in zip(stack.parts[:total], seeds)]
        columns = {
            f"{factor}_pv{at + 1}": tables[at % count][f"{factor}_pv{at // count + 1}"].to_numpy()
            for factor in model.factors
            for at in range(total)
        }
    else:
        tables, columns = [score(part, None, None) for part in stack.parts], {}
        for factor in (name for name in model.factors if name in tables[0]):  # without a prior, some have no score
            est, se = (np.array([each[name] for each in tables]) for name in (factor, f"{factor}_se"))
            columns[factor], columns[f"{factor}_se"] = pooled_estimates(est, se, None)[:2]
    first = tables[0]
    frame = pd.DataFrame(
        columns | {"note": _all_notes([each.iloc[:, -1] for each in tables])}, index=as_pandas_counts(stack.index)
    )
    if id := first.attrs["id"]:
        frame.insert(0, id, first.iloc[:, 0].array, allow_duplicates=True)
    frame.attrs = first.attrs
    return frame


def _all_notes(notes: Sequence[pd.Series]) -> list[str]:
    by_person = zip(*notes)
    return ["; ".join(dict.fromkeys(part for note in own if note for part in note.split("; "))) for own in by_person]


def _check_same_order(model: Model, stack: Stack) -> None:
    """Imputations keep what was observed, so rows that match agree far more often than by chance."""
    agreements = []
    names = [item.name for item in model.items] + [each.name for each in model.covariates]
    for name in (name for name in names if name in stack.position):
        codes = np.array(stack.by_part(pd.factorize(stack.series(name), use_na_sentinel=False)[0]))
        if (chance := ((np.bincount(codes.ravel()) / codes.size) ** 2).sum()) < 1:
            agreements.append(((codes[1:] == codes[0]).mean(axis=1) - chance) / (1 - chance))
    by_construction = bool(model.options.plausible_values) and not model.options.imputation
    if (
        agreements
        and not by_construction
        and len(stack.index) > 30
        and np.max(agreements, axis=0).min() < LEAST_AGREEMENT
    ):
        cause = "the imputations' rows do not seem to be in one order, so a person's scores cannot be pooled"
        raise DataError(cause, "Sort them alike, or name a column that tells the rows apart in `@id`.")
