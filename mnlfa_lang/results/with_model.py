"""The part that the results of `dif` and `search` share."""

import os
from dataclasses import dataclass
from pathlib import Path

from mnlfa_lang.ir.writing import data_directive
from mnlfa_lang.output import write_text
from mnlfa_lang.report.tabular import Tabular


@dataclass(frozen=True, repr=False)
class WithModel(Tabular):
    """A result that ends in a model's text."""

    _text: str
    _inputs: tuple[str | os.PathLike[str] | None, ...]  # the data, then the model

    @property
    def model(self) -> str:
        """The model's text, with any `@data` relative to the working folder."""
        return self._kept_in(".")

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write `model` as a `.mnl` file, with its `@data` relative to that file.

        Parameters
        ----------
        path
            Where to write it. The model's own file and its data are never replaced.
        """
        write_text(path, self._kept_in(Path(path).parent), self._inputs)

    def _kept_in(self, folder: str | Path) -> str:
        return self._text if self._inputs[0] is None else f"{data_directive(self._inputs[0], folder)}\n{self._text}"
