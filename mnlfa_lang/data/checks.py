"""Data that would fit without complaint and give a wrong answer."""

import numpy as np

from mnlfa_lang.data.table import Table
from mnlfa_lang.errors import DataError, Span
from mnlfa_lang.ir.model import Model

SIGNED_CODES = (77, 88, 98, 99, 777, 888, 998, 999, 9999, 99999)
MISSING_CODES = np.array([-7, -8, -9, *SIGNED_CODES, *(-code for code in SIGNED_CODES)])
# A code stands out when its gap from the other values is this many times their range.
STANDS_OUT = 1.5


def check_columns(model: Model, table: Table, vouched: set[str]) -> None:
    """`vouched` are the columns whose values the model has declared to be real."""
    spans: dict[str, Span | None] = {}
    for row in model.parameters:
        for name in row.slot.variables if row.slot else ():
            spans[name] = spans.get(name) or row.span
    estimated = {row.slot.target for row in model.parameters if row.slot and row.free is not None}
    for item in model.items:
        observed = table.column(item.name).observed
        if item.name in estimated and observed is not None and len(observed) < 2:
            cause = f"every response to {item.name} is {observed[0] if observed else 'missing'}"
            raise DataError(cause, "Remove it from the model: it says nothing about anyone.", spans.get(item.name))
    numeric = [item.name for item in model.items if not item.traits.counts]
    for name in numeric + [covariate.name for covariate in model.covariates if not covariate.levels]:
        column = table.column(name)
        if column.numeric and column.values is not None and not column.categorical and name not in vouched:
            _check_missing_codes(name, column.values, table, spans.get(name))


def _check_missing_codes(name: str, values: np.ndarray, table: Table, span: Span | None) -> None:
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    if low not in MISSING_CODES and high not in MISSING_CODES:
        return
    others = values[~np.isin(values, MISSING_CODES) & ~np.isnan(values)]
    if not others.size or others.min() == others.max():
        return
    reach = STANDS_OUT * np.ptp(others)
    for code, gap in ((low, others.min() - low), (high, high - others.max())):
        if gap > reach:
            cause = (
                f"{name} runs from {others.min():g} to {others.max():g}, but is {code:g} in {table.row(values == code)}"
            )
            remedy = f"If that means missing, add `@missing {code:g}`; if it is real, add `@continuous {name}`."
            raise DataError(cause, remedy, span)
