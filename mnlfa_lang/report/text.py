"""Numbers and tables as text."""

import math

import pandas as pd

from mnlfa_lang.ir.table import aligned

WIDTH = 120
UNITLESS = {"z", "chisq", "chisq_diff", "cfi", "cfi_diff", "rmsea", "rmsea_diff"}


def number(value: float, scale: float = 0.0) -> str:
    """Three decimals, unless they would hide both the value and `scale`, such as its standard error."""
    if math.isnan(value):
        return "NA"
    hidden = 1e-13 < abs(value) < 1e-3 and not scale >= 1e-3
    return f"{value:.1e}" if hidden or abs(value) >= 1e7 else f"{value:z.3f}"


def p_value(value: float) -> str:
    return "NA" if math.isnan(value) else "<.001" if value < 0.001 else f"{value:.3f}"


def frame_text(frame: pd.DataFrame) -> str:
    def cell(column: object, value: object, se: float) -> str:
        if not isinstance(value, float):
            return "" if value is None or value is pd.NA else str(value)
        if math.isnan(value):
            return ""
        return p_value(value) if column == "p" else number(value, 1.0 if column in UNITLESS else se)

    records = frame.to_dict("records")
    rows = [[cell(column, value, record.get("se", 0.0)) for column, value in record.items()] for record in records]
    left = list(frame.columns).index("name") + 1 if "name" in frame else 1
    return "\n".join(aligned([list(map(str, frame.columns)), *rows], left))
