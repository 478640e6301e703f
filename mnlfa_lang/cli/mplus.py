"""What the commands do for Mplus input beyond fitting it: its notes, and the further output that it asks for."""

import contextlib
from argparse import Namespace
from pathlib import Path

import mnlfa_lang as mnlfa
from mnlfa_lang.cli.streams import tell
from mnlfa_lang.errors import MnlfaError
from mnlfa_lang.ir.reading import is_mplus
from mnlfa_lang.output import writing


def tell_notes(arguments: Namespace) -> None:
    for path in filter(is_mplus, arguments.models):
        with contextlib.suppress(MnlfaError):  # the command reports it
            original = mnlfa.parse(path).source.original
            for note in original.notes if original else ():
                tell(f"{path}: note: {note}")


def add_requests(result: "mnlfa.Fit", arguments: Namespace) -> None:
    """Sets the flags of `fit` that the input asks for. CSV holds one table, so there the flags alone choose it."""
    original = result.model.source.original
    requests = original.requests if original and arguments.format != "csv" else {}
    if "wald" in requests:
        arguments.wald = [*requests["wald"], *(arguments.wald or [])]
    if "bootstrap" in requests and arguments.bootstrap is None:
        arguments.bootstrap = int(requests["bootstrap"][0])
    for name in ("standardized", "score_tests"):
        try:
            if name in requests:
                getattr(result, name)()
                setattr(arguments, name, True)
        except MnlfaError as error:  # most inputs ask for these by habit
            tell(f"skipped: {error.cause}")


def scores_path(result: "mnlfa.Fit") -> Path | None:
    """Beside the input, whatever folder it names."""
    source = result.model.source
    if not (source.original and source.path and "scores" in source.original.requests):
        return None
    return Path(source.path).with_name(source.original.requests["scores"][0])


def write_scores(result: "mnlfa.Fit", path: Path) -> None:
    from mnlfa_lang.report.export import write_csv

    frame, original = result.scores(), result.model.source.original
    table = result.record.table
    for name in original.requests["scores"][1:] if original else ():
        frame.insert(
            len(frame.columns) - 1, name, table.series(name).mask(table.absent(name)).array, allow_duplicates=True
        )
    if not frame.attrs.get("id"):
        frame.insert(0, "row", frame.index + 1, allow_duplicates=True)
    with writing(path, result.record.inputs) as file:
        write_csv(frame, file)
    tell(f"The factor scores are in {path}.")
