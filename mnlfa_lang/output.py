"""Files that are written whole or not at all, and never over an input."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from mnlfa_lang.errors import OptionError

Inputs = Iterable[str | os.PathLike[str] | None]
BINARY = (".xlsx", ".xls", ".ods", ".sav", ".dta", ".parquet", ".pdf", ".docx")


def check_output(path: str | os.PathLike[str], inputs: Inputs = ()) -> None:
    """Called before long work too, so that none is lost to a mistyped path."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"a file's path cannot be a {type(path).__name__}", "Pass text or a Path.")
    target = Path(path)
    if target.is_dir() or not target.absolute().parent.is_dir():
        problem = "it is a folder" if target.is_dir() else "its folder does not exist"
        raise OptionError(f"cannot write {path}: {problem}", "Name a file in a folder that exists.")
    if target.exists() and any(each and Path(each).exists() and target.samefile(each) for each in inputs):
        raise OptionError(f"{path} is an input, and would be lost", "Write to another file.")


def check_text_name(path: str | os.PathLike[str]) -> None:
    if (suffix := Path(path).suffix.lower()) in BINARY:
        remedy = "Name it for what it holds, such as .csv, .html or .mnl, and convert it afterwards."
        raise OptionError(f"this output is text, so it cannot be a {suffix} file", remedy)


@contextmanager
def writing(path: str | os.PathLike[str], inputs: Inputs = ()) -> Iterator[TextIO]:
    check_output(path, inputs)
    check_text_name(path)
    try:
        if Path(path).exists() and not Path(path).is_file():  # a pipe or a device has to stay one
            with Path(path).open("w", encoding="utf-8", newline="") as file:
                yield file
            return
        target = Path(path).resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".mnlfa-") as folder:
            draft = Path(folder) / target.name
            with draft.open("w", encoding="utf-8", newline="") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise OptionError(f"cannot write {path}: {error.strerror}", "Choose another place.") from None


def write_text(path: str | os.PathLike[str], text: str, inputs: Inputs = ()) -> None:
    with writing(path, inputs) as file:
        file.write(text)
