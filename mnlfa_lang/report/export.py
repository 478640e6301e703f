"""Tables as files."""

import re
from typing import TextIO

import pandas as pd

FORMULA = re.compile(r"[=@\t\r]|[-+](?![\d.]+(e[-+]?\d+)?$)", re.IGNORECASE)


def write_csv(frame: pd.DataFrame, file: TextIO) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value

    safe = frame.apply(lambda column: column if column.dtype.kind in "fiub" else column.astype(object).map(as_text))
    safe.rename(columns=as_text).to_csv(file, index=False, lineterminator="\n")
