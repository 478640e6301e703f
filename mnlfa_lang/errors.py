"""The mistakes that a user can make, each with its place, its cause and its remedy."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum

import msgspec
from msgspec import Struct

EXCERPT_WIDTH = 110


class Span(Struct, frozen=True, array_like=True):
    """A stretch of model text. Lines and columns count from 1, and the end is exclusive."""

    line: int
    column: int
    end_line: int
    end_column: int

    def to(self, last: Span) -> Span:
        return Span(self.line, self.column, last.end_line, last.end_column)


class Original(Struct, frozen=True):
    """The input that a model's text was translated from.

    `marks` has, in order, the line and column where each part of the model starts, and that part's place in the input.
    `notes` are for its author. `requests` is the further output that it asks for, by the flags of `mnlfa fit`.
    """

    text: str
    marks: tuple[tuple[int, int, Span], ...] = ()
    notes: tuple[str, ...] = ()
    requests: dict[str, tuple[str, ...]] = {}


class Source(Struct, frozen=True):
    """Model text, and the file that it came from if any."""

    text: str
    path: str | None = None
    original: Original | None = None

    def as_written(self, span: Span | None) -> tuple[Source, Span | None]:
        """What the user wrote, and the place in it."""
        if not (self.original and span):
            return self, span
        start = (span.line, span.column)
        before = [place for line, column, place in self.original.marks if (span.line, 0) <= (line, column) <= start]
        return (Source(self.original.text, self.path), before[-1]) if before else (Source(self.text), span)

    def excerpt(self, span: Span) -> str:
        """The span's first line with carets under it."""
        line = self.text.split("\n")[span.line - 1].replace("\t", " ")
        end = span.end_column if span.end_line == span.line else len(line) + 1
        skipped = max(0, span.column - EXCERPT_WIDTH + 20)
        carets = " " * (span.column - 1) + "^" * max(1, end - span.column)
        return "\n".join(f"    {text[skipped : skipped + EXCERPT_WIDTH]}".rstrip() for text in (line, carets))


def _for_translation(remedy: str) -> str:
    return f"{remedy} That is in the model that `mnlfa convert` writes." if "`" in remedy else remedy


def render(severity: str, cause: str, remedy: str, span: Span | None, source: Source | None) -> str:
    lines = [f"{severity}: {cause}"]
    if source and source.original:
        remedy = _for_translation(remedy)
        source, span = source.as_written(span)
    if span and source:
        lines = [f"{source.path or '<model>'}:{span.line}:{span.column}: {lines[0]}", source.excerpt(span)]
    return "\n".join([*lines, f"  {remedy}"] if remedy else lines)


class MnlfaError(Exception):
    """A mistake in the model, the data or the options.

    Attributes
    ----------
    cause
        What is wrong.
    remedy
        What to do about it.
    span
        Its place in the model's text, if it has one.
    """

    def __init__(self, cause: str, remedy: str = "", span: Span | None = None) -> None:
        super().__init__(cause, remedy, span)
        self.cause, self.remedy, self.span = cause, remedy, span
        self.source: Source | None = None

    def __str__(self) -> str:
        return render("error", self.cause, self.remedy, self.span, self.source)


class ParseError(MnlfaError):
    """The text is not in the language."""


class ModelError(MnlfaError):
    """The text parses but does not describe a model."""


class OptionError(MnlfaError):
    """A directive, keyword or flag is unknown or has a bad value."""


class ForkedProcess(OptionError):
    """An executor's workers cannot compute, so no replication could succeed."""


class DataError(MnlfaError):
    """The data cannot be read or do not suit the model."""


class FitWarning(UserWarning):
    """A result that should not be taken at face value."""


class DiagnosisKind(StrEnum):
    """What a diagnosis is about. Each equals its text, which is what a saved fit and JSON hold."""

    NOT_IDENTIFIED = "not identified"
    NOT_CONVERGED = "not converged"
    NO_MAXIMUM = "no maximum"
    AT_A_BOUNDARY = "at a boundary"
    IMPROPER = "improper"
    INACCURATE = "inaccurate"
    FAR_BASELINE = "far baseline"
    WEAK_MARKER = "weak marker"
    WEAK_FACTOR = "weak factor"
    STEEP_ITEM = "steep item"
    TOO_FEW_ROWS = "too few rows"
    FEW_CLUSTERS = "few clusters"
    LONE_CLUSTERS = "lone clusters"
    RESTARTED_IDS = "restarted ids"
    REVERSED_ITEMS = "reversed items"
    EXTRAPOLATION = "extrapolation"
    NOT_POOLED = "not pooled"
    NOT_TESTED = "not tested"
    WEAK_LEVELS = "weak levels"
    FEW_ANCHORS = "too few anchors"
    DOUBTFUL_ANCHORS = "doubtful anchors"
    SEARCH_INCOMPLETE = "search incomplete"
    UNUSED_PRIOR = "unused prior"
    POOR_SAMPLING = "poor sampling"

    __repr__ = str.__repr__


class Diagnosis(Struct, frozen=True):
    """Something wrong with a model or a fit that still leaves a result to report.

    Attributes
    ----------
    kind
        What it is about: a `DiagnosisKind`, which equals its text.
    cause
        What is wrong.
    remedy
        What to do about it.
    parameters
        The names of those concerned.
    span
        Its place in the model's text, if it has one.
    untrustworthy
        Whether it makes the result untrustworthy, or is only a caution.
    """

    kind: str  # a fit's is a DiagnosisKind; not checked, so that a file with a kind from a later version opens
    cause: str
    remedy: str
    parameters: tuple[str, ...] = ()
    span: Span | None = None
    untrustworthy: bool = True

    def render(self, source: Source | None = None) -> str:
        """The diagnosis as a message.

        Parameters
        ----------
        source
            A model's `source`, to quote the place from.

        Returns
        -------
        str
        """
        return render(self.kind, self.cause, self.remedy, self.span, source)

    def record(self, source: Source | None = None) -> dict[str, object]:
        """The diagnosis as JSON has it.

        Parameters
        ----------
        source
            A model's `source`. If that was translated from Mplus input, the span is in the input.

        Returns
        -------
        dict
            Its `name`, `cause`, `remedy` and `span`.
        """
        place = source.as_written(self.span)[1] if source else self.span
        span = place and msgspec.structs.asdict(place)
        return {"name": self.kind, "cause": self.cause, "remedy": self.remedy, "span": span}


def caution(kind: DiagnosisKind, cause: str, remedy: str) -> Diagnosis:
    """A diagnosis that leaves the result trustworthy."""
    return Diagnosis(kind, cause, remedy, untrustworthy=False)


def warn(diagnoses: Iterable[Diagnosis], source: Source | None = None, stacklevel: int = 2) -> None:
    """One `FitWarning` for each. `stacklevel` counts from the function that calls this one."""
    for diagnosis in diagnoses:
        warnings.warn(diagnosis.render(source), FitWarning, stacklevel=stacklevel + 1)


@contextmanager
def located(source: Source) -> Iterator[None]:
    """Let the errors raised inside quote the model text."""
    try:
        yield
    except MnlfaError as error:
        if not error.source:
            error.source, error.span = source.as_written(error.span)
            if source.original and error.span:
                error.remedy = _for_translation(error.remedy)
        raise


def listing(names: Iterable[object], most: int = 8) -> str:
    shown = [str(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def nearest(name: str, choices: Iterable[str]) -> list[str]:
    by_folded = {choice.casefold(): choice for choice in choices}
    if name.casefold() in by_folded:
        return [by_folded[name.casefold()]]
    return [by_folded[match] for match in difflib.get_close_matches(name[:100].casefold(), by_folded, cutoff=0.6)]


def suggest(name: str, choices: Iterable[str], what: str) -> str:
    """A remedy that offers the nearest of the valid choices, or else lists them."""
    choices = list(choices)
    if close := nearest(name, choices):
        return f"Did you mean {' or '.join(close)}?"
    return f"The {what} are {listing(choices, 30)}." if choices else f"There are no {what}."
