"""Each kind of data file, by its extension, to the library that reads it. None is imported until it is needed."""

import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import pandas as pd

from mnlfa_lang.data.labels import LABELS_KEY, Labels
from mnlfa_lang.data.readers.delimited import read_file
from mnlfa_lang.data.readers.r_data import R_FILES, read_r_file
from mnlfa_lang.data.readers.records import read_records
from mnlfa_lang.data.readers.spreadsheets import read_spreadsheet
from mnlfa_lang.data.table import FILE_ROW, Table
from mnlfa_lang.errors import DataError
from mnlfa_lang.ir.options import Options
from mnlfa_lang.syntax.parser import split_words

STATISTICAL = {".sav": "read_sav", ".zsav": "read_sav", ".por": "read_por", ".dta": "read_dta",
               ".sas7bdat": "read_sas7bdat", ".xpt": "read_xport"}  # fmt: skip
SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
LARGEST_EXACT_FLOAT = 2**53
DATE_ERRORS = (OverflowError, pd.errors.OutOfBoundsDatetime)


def read_table(path: str | os.PathLike[str], names: Sequence[str], options: Options) -> Table:
    """The file's rows, numbered from 1."""
    kind = Path(path).suffix.lower()
    labels: dict[str, Labels] = {}
    if "\0" in os.fspath(path):
        raise DataError(f"{path!r} is not a file's name", "Check the path of the data file.")
    try:
        if kind in STATISTICAL:
            frame, labels = _read_statistical(path, STATISTICAL[kind])
        elif kind in SPREADSHEETS:
            frame = read_spreadsheet(path, names, options.sheet)
        elif kind in R_FILES:
            frame = read_r_file(path, options.sheet)
            labels = frame.attrs.pop(LABELS_KEY)
        elif kind in PARQUET:
            frame = _read_parquet(path)
        elif options.layout:
            frame = read_records(path, names, options.layout, options.missing)
        else:
            design = (
                options.strata_columns + options.cluster_columns + options.person_columns
            )  # a flag's one text can list several
            listed = (word.text for name in design for word in split_words(name))
            ids = (options.id, *design, *listed)
            frame = read_file(path, names, [name for name in ids if name])
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}", "Check the path of the data file.") from None
    if not len(frame):
        raise DataError(f"{path} has no rows", "Check the path of the data file.")
    if kind in (*STATISTICAL, *PARQUET, *R_FILES):
        frame.index = pd.RangeIndex(1, len(frame) + 1)
    frame.index.name = FILE_ROW
    if options.id and list(frame.columns).count(options.id) == 1:
        frame[options.id] = _whole_numbers(frame[options.id])
    return Table(frame, options.missing, labels=labels)


def listed_files(path: Path) -> list[Path]:
    """The files that a file names, one a line. They are beside it, whatever folder a line gives."""
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}", "Check the path of the list of files.") from None
    if not (names := [name for line in lines if (name := PureWindowsPath(line.strip('\t "\x1a')).name)]):
        raise DataError(f"{path} is empty", "List the imputations' files in it, one a line.")
    return [path.parent / name for name in names]


def _whole_numbers(ids: pd.Series) -> pd.Series:
    """SPSS, SAS and spreadsheets keep the id 12 as 12.0."""
    if ids.dtype.kind == "f" and (ids.isna() | ((ids % 1 == 0) & (ids.abs() <= LARGEST_EXACT_FLOAT))).all():
        return ids.astype("Int64")
    return ids


def _damaged(path: object, error: Exception) -> DataError:
    return DataError(f"cannot read {path}: {error}", "Check that its extension tells its format, or save it again.")


def _read_statistical(path: str | os.PathLike[str], reader: str) -> tuple[pd.DataFrame, dict[str, Labels]]:
    """The library gives declared and special missing values as missing."""
    import pyreadstat

    def read(**settings: Any) -> tuple[pd.DataFrame, Any]:
        file.seek(0)
        return getattr(pyreadstat, reader)(file, dates_as_pandas_datetime=True, **settings)

    def with_impossible_dates(names: list[str]) -> list[str]:
        """The library does not say which columns they are, so they are found by halving."""
        try:
            read(usecols=names)
        except DATE_ERRORS:
            half = len(names) // 2
            return with_impossible_dates(names[:half]) + with_impossible_dates(names[half:]) if half else names
        return []

    with Path(path).open("rb") as file:
        try:
            try:
                frame, about = read()
            except DATE_ERRORS:
                names = read(metadataonly=True)[1].column_names
                spoilt = with_impossible_dates(names)
                frame, about = read(usecols=[name for name in names if name not in spoilt])
                # They stay columns of dates, which are refused only if the model uses them.
                frame = frame.assign(**dict.fromkeys(spoilt, pd.NaT))[names]
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
            raise _damaged(path, error) from None
    return frame, about.variable_value_labels


def _read_parquet(path: str | os.PathLike[str]) -> pd.DataFrame:
    import pyarrow
    from pyarrow import parquet

    with Path(path).open("rb") as file:
        try:
            return from_arrow(parquet.ParquetFile(file).read())
        except pyarrow.ArrowException as error:
            raise _damaged(path, error) from None


def is_arrow(data: object) -> bool:
    """Whether it is a table of polars, Arrow or another library that speaks Arrow."""
    return hasattr(data, "__arrow_c_stream__") and not isinstance(data, pd.DataFrame | pd.Series)


def from_arrow(data: Any) -> pd.DataFrame:
    import pyarrow

    try:
        table = pyarrow.table(data)
        exact = {pyarrow.int64(): pd.Int64Dtype(), pyarrow.uint64(): pd.UInt64Dtype()}  # even with missing values
        frame = table.to_pandas(ignore_metadata=True, split_blocks=True, date_as_object=False, types_mapper=exact.get)
    except (pyarrow.ArrowException, TypeError) as error:
        raise DataError(f"the data are not a plain table: {error}", "Pass a pandas DataFrame.") from None
    # Only pandas and R declare an order for unordered categories. Elsewhere it is the order of the rows.
    if not {b"pandas", b"r"} & set(table.schema.metadata or ()):
        for at, dtype in enumerate(frame.dtypes):
            if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
                frame.isetitem(at, frame.iloc[:, at].cat.reorder_categories(dtype.categories.sort_values()).array)
    return frame
