"""Data that would fit without complaint and give a wrong answer."""

import re
from collections.abc import Collection

import numpy as np

from mnlfa_lang.data.table import Table
from mnlfa_lang.errors import DataError, Span
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.schema import Column, level_text
from mnlfa_lang.syntax.formatter import quote

SIGNED_CODES = (77, 88, 97, 98, 99, 777, 888, 997, 998, 999, 7777, 8888, 9997, 9998, 9999, 99999, 999999)
MISSING_CODES = np.array([-7, -8, -9, 9, *SIGNED_CODES, *(-code for code in SIGNED_CODES)])
# A code stands out when its gap from the other values is this many times their range. Counts have long tails.
STANDS_OUT, STANDS_OUT_OF_COUNTS = 1.5, 7
# It also does when it is negative and this many other values never are.
ENOUGH_TO_TELL_THE_SIGN = 30
NO_ANSWER = re.compile(
    r"refus\w*|(do not|don.?t) know|dk|missing|no (answer|response)|not (answered|applicable|asked|stated)"
    r"|n/?a\b.*|inapplicable|skipped|prefer not to (say|answer)",
    re.IGNORECASE,
)


def check_columns(model: Model, table: Table, continuous: Collection[str], listed: Collection[str]) -> None:
    """The model vouches for the values of the columns that it declares `continuous`, or whose levels are `listed`."""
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
    for name, role in _roles(model).items():
        if name in listed or not (column := table.column(name)).numeric or column.values is None:
            continue
        # A column that is all labels needs `@continuous` to be a number at all, so that says nothing of its codes.
        if role != "levels" and (name not in continuous or column.all_labelled):
            _check_labels(name, column, role, table, spans.get(name))
        if name not in continuous and not (role == "levels" and column.all_labelled):
            _check_missing_codes(name, column.values, role, table, spans.get(name))


def _roles(model: Model) -> dict[str, str]:
    roles = {each.name: "levels" if each.levels else "number" for each in model.covariates}
    roles |= {name: "levels" for name in (model.options.group, model.options.cluster) if name}
    for item in model.items:
        roles[item.name] = "count" if item.traits.counts else "categories" if item.traits.categorical else "number"
    return roles


def _ends(values: np.ndarray) -> tuple[float, float]:
    return np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)


def _remedy(name: str, code: str, role: str) -> str:
    vouch = f"add `@continuous {quote(name)}`" if role == "number" else f"list it in `@levels {quote(name)} ...`"
    return f"If that means missing, add `@missing {code}`" + ("." if role == "count" else f"; if it is real, {vouch}.")


def _check_labels(name: str, column: Column, role: str, table: Table, span: Span | None) -> None:
    """A file can label 99 as "refused" without declaring it missing."""
    for code in _ends(column.values) if column.labels and column.values is not None else ():
        label = column.labels.get(level_text(code), "")
        if NO_ANSWER.fullmatch(label) or (label and code in MISSING_CODES and code != 9 and not column.all_labelled):
            cause = f"{name} is {code:g}, labelled {label!r}, in {table.row(column.values == code)}"
            word = f"{code:g}" if label.endswith(f"({code:g})") else f'"{label}"'
            raise DataError(cause, _remedy(name, word, "categories" if column.all_labelled else role), span)


def _check_missing_codes(name: str, values: np.ndarray, role: str, table: Table, span: Span | None) -> None:
    low, high = _ends(values)
    if low not in MISSING_CODES and high not in MISSING_CODES:
        return
    others = values[~np.isin(values, MISSING_CODES) & ~np.isnan(values)]
    if not others.size or others.min() == others.max():
        return
    reach = (STANDS_OUT_OF_COUNTS if role == "count" else STANDS_OUT) * np.ptp(others)
    alone_below_zero = low < 0 <= others.min() and len(others) >= ENOUGH_TO_TELL_THE_SIGN
    # Among levels, 99 is as often "other".
    suspects = {high: high - others.max() > reach and role != "levels"}
    suspects[low] = alone_below_zero or (others.min() - low > reach and (role != "levels" or low < 0))
    for code in (code for code in (low, high) if suspects[code]):
        cause = f"{name} runs from {others.min():g} to {others.max():g}, but is {code:g} in {table.row(values == code)}"
        raise DataError(cause, _remedy(name, f"{code:g}", role), span)
