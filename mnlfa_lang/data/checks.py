"""Data that would fit without complaint and give a wrong answer."""

import re
from collections.abc import Collection
from typing import Literal

import numpy as np

from mnlfa_lang.data.readers.layout import BLANKS
from mnlfa_lang.data.table import Table
from mnlfa_lang.errors import DataError, Span
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.schema import Column, level_text
from mnlfa_lang.syntax.formatter import quote

SIGNED_CODES = (77, 88, 97, 98, 99, 777, 888, 997, 998, 999, 7777, 8888, 9997, 9998, 9999, 99999, 999999)
MISSING_CODES = np.array([-7, -8, -9, *SIGNED_CODES, *(-code for code in SIGNED_CODES)])
# A code stands out when its gap from the other values is this many times their range. Counts and weights are skewed.
STANDS_OUT, STANDS_OUT_OF_SKEWED = 1.5, 7
# It also does when it is negative and this many other values never are.
ENOUGH_TO_TELL_THE_SIGN = 30
STRAYS = {-1, 8, 9, 11, 22, 33, 44, 55, 66}  # codes, and a key struck twice
COMMON_RATING = 10  # rows
NO_ANSWER = re.compile(
    r"refus\w*|(do not|don.?t) know|dk|missing|no (answer|response)|not (answered|applicable|asked|stated)"
    r"|n/?a|inapplicable|skipped|prefer not to (say|answer)|(does not|doesn.?t) apply|not sure|unsure|no opinion"
    r"|(cannot|can.?t) (say|choose)|declined|unknown",
    re.IGNORECASE,
)

Role = Literal["number", "skewed", "categories", "levels"]


def check_columns(model: Model, table: Table) -> None:
    spans = first_mentions(model)
    estimated = {row.slot.target for row in model.parameters if row.slot and row.free is not None}
    for item in model.items:
        observed = table.column(item.name).observed
        if item.name in estimated and observed is not None and len(observed) < 2:
            cause = f"every response to {item.name} is {observed[0] if observed else 'missing'}"
            raise DataError(cause, "Remove it from the model: it says nothing about anyone.", spans.get(item.name))
    for each in (*model.covariates, *filter(None, [model.group])):
        if lost := [level for level in each.levels if level in BLANKS]:
            cause = f"{each.name} has the level {lost[0]}, which always counts as missing"
            raise DataError(cause, "Spell it otherwise in the data, as NAM for Namibia.")
    if model.options.id:
        table.series(model.options.id)  # refuses a repeated name


def check_codes(model: Model, table: Table, listed: Collection[str]) -> None:
    """The model vouches for the values of the columns that it declares continuous, or whose levels are `listed`."""
    if (continuous := model.continuous) is None:
        return
    spans = first_mentions(model)
    for name, role in _roles(model).items():
        if name in listed or not (column := table.column(name)).numeric or column.values is None:
            continue
        # A column that is all labels needs `@continuous` to be a number at all, so that says nothing of its codes.
        if role != "levels" and (name not in continuous or column.all_labelled):
            _check_labels(name, column, role, table, spans.get(name))
        if name not in continuous and not (role == "levels" and column.all_labelled):
            _check_missing_codes(name, column, role, table, spans.get(name))


def first_mentions(model: Model) -> dict[str, Span | None]:
    """Where the model's text first gives each variable a parameter."""
    spans: dict[str, Span | None] = {}
    for row in model.parameters:
        for name in row.slot.variables if row.slot else ():
            spans[name] = spans.get(name) or row.span
    return spans


def _roles(model: Model) -> dict[str, Role]:
    roles: dict[str, Role] = {
        each.name: "levels" if each.levels else "number" for each in (*model.covariates, *model.auxiliary)
    }
    roles |= {model.options.weights: "skewed"} if model.options.weights else {}
    roles |= {name: "levels" for name in (model.options.group, *model.options.cluster_columns) if name}
    roles |= dict.fromkeys(model.options.strata_columns, "levels")
    for item in model.items:
        roles[item.name] = "categories" if item.traits.categorical else "number" if item.normal else "skewed"
        if {item.lower, item.upper} & set(MISSING_CODES):  # the model names that value as real
            del roles[item.name]
    return roles


def _ends(values: np.ndarray) -> tuple[float, float]:
    return np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)


def _remedy(name: str, code: str, role: Role) -> str:
    vouch = f"add `@continuous {quote(name)}`" if role == "number" else f"list it in `@levels {quote(name)} ...`"
    return f"If that means missing, add `@missing {code}`" + ("." if role == "skewed" else f"; if it is real, {vouch}.")


def _check_labels(name: str, column: Column, role: Role, table: Table, span: Span | None) -> None:
    """A file can label 99 as "refused" without declaring it missing."""
    if not column.labels or (values := column.values) is None:
        return
    for code in _ends(values):
        label = column.labels.get(level_text(code), "")
        if NO_ANSWER.fullmatch(label.removesuffix(f" ({code:g})")) or (
            label and code in MISSING_CODES and not column.all_labelled
        ):
            cause = f"{name} is {code:g}, labelled {label!r}, in {table.row(values == code)}"
            word = f"{code:g}" if label.endswith(f"({code:g})") else f'"{label}"'
            raise DataError(cause, _remedy(name, word, "categories" if column.all_labelled else role), span)


def _check_missing_codes(name: str, column: Column, role: Role, table: Table, span: Span | None) -> None:
    values = np.asarray(column.values)
    if found := _far_code(values, role) or _near_code(column, role) or _beyond_gap(column, role):
        code, low, high = found
        cause = f"{name} runs from {low:g} to {high:g}, but is {code:g} in {table.row(values == code)}"
        raise DataError(cause, _remedy(name, f"{code:g}", role), span)


def _far_code(values: np.ndarray, role: Role) -> tuple[float, float, float] | None:
    """A code that stands out, and the ends of the other values."""
    least, most = _ends(values)
    if least not in MISSING_CODES and most not in MISSING_CODES:
        return None
    others = values[~np.isin(values, MISSING_CODES) & ~np.isnan(values)]
    low, high = _ends(others)
    if low >= high:
        return None
    reach = (STANDS_OUT_OF_SKEWED if role == "skewed" else STANDS_OUT) * (high - low)
    alone_below_zero = least < 0 <= low and len(others) >= ENOUGH_TO_TELL_THE_SIGN
    if alone_below_zero or (low - least > reach and (role != "levels" or least < 0)):
        return least, low, high
    return (most, low, high) if most - high > reach and role != "levels" else None  # a level 99 is as often "other"


def _near_code(column: Column, role: Role) -> tuple[float, float, float] | None:
    """The same for 9, or -1, beside a short rating scale."""
    if role not in ("number", "categories") or column.all_labelled:
        return None
    observed = set(map(float, column.observed or ()))
    ratings = observed - {-1, 8, 9}
    from_one = len(ratings) > 1 and ratings <= {1, 2, 3, 4, 5}
    from_zero = len(ratings) > 1 and ratings <= ({0, 1, 2, 3, 4} if role == "categories" else {0, 1})
    if 9 in observed and (from_one or from_zero):
        return 9, min(ratings), max(ratings)
    return (-1, min(ratings), max(ratings)) if -1 in observed and from_one and len(ratings) > 2 else None


def _beyond_gap(column: Column, role: Role) -> tuple[float, float, float] | None:
    """The same beside a longer scale, whose last point is too common for the next to be empty by chance."""
    observed = set(map(float, column.observed or ()))
    if role not in ("number", "categories") or column.all_labelled or not (strays := observed & STRAYS):
        return None
    ratings, values = observed - strays, np.asarray(column.values)
    low, high = min(ratings, default=0), max(ratings, default=0)
    if not (low in (0, 1) and 3 <= high <= 7 and ratings == set(range(int(low), int(high) + 1))):
        return None
    stray = next(
        (code for code in sorted(strays) if code < low - 1 or (code > high + 1 and high + 1 not in strays)), None
    )
    common = stray and (values == (low if stray < low else high)).sum() >= COMMON_RATING
    return (stray, low, high) if stray and common else None
