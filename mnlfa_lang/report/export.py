"""Results as CSV and JSON."""

import math
import re
from collections.abc import Mapping
from typing import Any, TextIO

import numpy as np
import pandas as pd

FORMULA = re.compile(r"[=@\t\r]|[-+](?![\d.]+(e[-+]?\d+)?$)", re.IGNORECASE)


def json_ready(value: Any) -> Any:
    """Plain Python values, with None for an undefined number."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, Mapping):
        return {key: json_ready(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(entry) for entry in value]
    if isinstance(value, np.generic):
        value = value.item()
    undefined = value is pd.NA or (isinstance(value, float) and not math.isfinite(value))
    return None if undefined else value


def write_csv(frame: pd.DataFrame, file: TextIO) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value

    safe = frame.apply(lambda column: column if column.dtype.kind in "fiub" else column.astype(object).map(as_text))
    safe.rename(columns=as_text).to_csv(file, index=False, lineterminator="\n")
