"""What lowering needs to know about the data's columns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mnlfa_lang.syntax.characters import tidy

MAX_LEVELS = 200


def level_text(value: object) -> str:
    """One spelling for a level, whether it came as 1, 1.0 or True."""
    if isinstance(value, str):
        return tidy(value)
    if isinstance(value, (float, np.floating)):
        return number_text(float(value))
    if isinstance(value, (int, np.integer, np.bool_)):
        return str(int(value))
    return tidy(str(value))


def number_text(value: float) -> str:
    return repr(value + 0.0).removesuffix(".0")


def in_single_precision(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value))


@dataclass(frozen=True)
class Column:
    """`levels` are the distinct values in order, or None where they are unknown or more than MAX_LEVELS.

    `unused` are the levels of an ordered categorical that no row has. `values` are NaN where missing.
    `doubt` is the cause and remedy for refusing a text column, unless the model lists its levels.
    `labels` are the names that a file gives to some or all of the levels.
    """

    numeric: bool = True
    levels: tuple[str, ...] | None = None
    ordered: bool = False
    categorical: bool = False
    unused: tuple[str, ...] = ()
    values: np.ndarray | None = field(default=None, compare=False, repr=False)
    doubt: tuple[str, str] | None = None
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def observed(self) -> tuple[str, ...] | None:
        return self.levels and tuple(level for level in self.levels if level not in self.unused)

    @property
    def all_labelled(self) -> bool:
        return bool(self.levels) and all(level in self.labels for level in self.levels or ())

    @property
    def names_categories(self) -> bool:
        """Whether its labels make it a categorical covariate. A column of 0 and 1 is a dummy code already."""
        return self.all_labelled and self.levels != ("0", "1")


@dataclass(frozen=True)
class Schema:
    """The columns, described on demand. In an `open` schema the model's responses need not be among them."""

    names: tuple[str, ...] = ()
    describe: Callable[[str], Column] = lambda name: Column()
    open: bool = False
    known: bool = True


NO_DATA = Schema(open=True, known=False)


def schema_of(description: Mapping[str, Column | Sequence[object] | None] | Iterable[str]) -> Schema:
    """A schema from column names, or from a mapping of each name to its levels (None for a number)."""
    entries = description if isinstance(description, Mapping) else dict.fromkeys(description)
    columns = {name: _described(entry) for name, entry in entries.items()}
    return Schema(tuple(columns), columns.__getitem__)


def _described(entry: Column | Sequence[object] | None) -> Column:
    if entry is None or isinstance(entry, Column):
        return entry or Column()
    numeric = not any(isinstance(level, str) for level in entry)
    return Column(numeric, tuple(map(level_text, entry)), categorical=not numeric)
