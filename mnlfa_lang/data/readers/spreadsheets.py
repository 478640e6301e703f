"""The table on one sheet of a workbook."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mnlfa_lang.data.readers.delimited import LINES_TO_INSPECT, without_footer
from mnlfa_lang.data.readers.layout import find_header
from mnlfa_lang.errors import DataError, listing, suggest
from mnlfa_lang.ir.schema import level_text


def read_spreadsheet(path: str | os.PathLike[str], names: Sequence[str], sheet: str | None) -> pd.DataFrame:
    import python_calamine as calamine

    merges = Path(path).suffix.lower() != ".ods"  # the library cannot tell them there
    with Path(path).open("rb") as file:
        try:
            workbook = calamine.CalamineWorkbook.from_filelike(file)
            chosen = _sheet(workbook, sheet, merges, path)
            rows = chosen.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        except calamine.CalamineError as error:
            remedy = "Check that its extension tells its format, or save it again without a password."
            raise DataError(f"cannot read {path}: {error}", remedy) from None

    def plain(cell: Any) -> Any:
        """An error such as #DIV/0! is text, as it would be in a CSV file."""
        return cell.value if isinstance(cell, calamine.CellError) else cell

    def texts(row: list[Any]) -> list[str]:
        return ["" if cell is None else level_text(plain(cell)) for cell in row[left:]]

    top, left = chosen.start or (0, 0)
    while rows and not any(texts(rows[-1])):
        rows.pop()
    first = enumerate(map(texts, rows[top : top + LINES_TO_INSPECT]), start=top)
    if not (filled := {at: cells for at, cells in first if any(cells)}):
        raise DataError(f"{path} is empty", "Check the path of the data file, and the sheet.")
    start, header = find_header(filled, path, names)
    start = max(start, top)
    for (upper, column), (lower, _) in chosen.merged_cell_ranges if merges else ():  # a site beside its people
        for row in rows[upper + 1 : lower + 1] if upper >= start and column < left + len(header) else ():
            row[column] = rows[upper][column]
    frame = pd.DataFrame([row[left:] for row in rows[start:]], columns=range(len(header)))
    for at in (at for at, dtype in enumerate(frame.dtypes) if pd.api.types.is_object_dtype(dtype)):
        frame[at] = frame[at].map(plain)
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    return without_footer(frame, path).dropna(how="all").set_axis(header, axis=1)


def _sheet(workbook: Any, name: str | None, merges: bool, path: object) -> Any:
    """The sheet that is named, or else the only one that is shown and has cells."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    load = functools.partial(workbook.get_sheet_by_name, load_merged_cells=merges)
    sheets = {each.name: each for each in workbook.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet}
    if name is not None:
        if name not in sheets:
            raise DataError(f"{path} has no sheet {name}", suggest(name, sheets, "sheets"))
        return load(name)
    shown = (load(name) for name in sheets if sheets[name].visible == SheetVisibleEnum.Visible)
    filled = [sheet for sheet in shown if sheet.height]
    if not filled:
        raise DataError(f"{path} is empty", "Check the path of the data file.")
    if len(filled) > 1:
        cause = f"{path} has several sheets: {listing(sheet.name for sheet in filled)}"
        raise DataError(cause, f'Choose one, as in `@sheet "{filled[0].name}"`.')
    return filled[0]
