"""The commands that use a fit: scores, simulated data and the report."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import mnlfa_lang as mnlfa
from mnlfa_lang.cli.common import (
    add_output,
    fit_status,
    given_options,
    is_saved,
    model_path,
    obtain_fit,
    output_of,
    status,
    write_table,
)
from mnlfa_lang.cli.streams import tell
from mnlfa_lang.ir.options import READING_OPTIONS
from mnlfa_lang.ir.reading import read
from mnlfa_lang.syntax.limits import item_bank_limits


def score_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--new", type=Path, metavar="FILE", help="the rows to score, if not the fitted ones")
    parser.add_argument("--method", choices=["eap", "map", "plausible", "ml", "wle"], default="eap")
    parser.add_argument("--draws", type=int, metavar="N", help="plausible values for each factor (default: 5)")
    parser.add_argument(
        "--draw-parameters", action="store_true", help="let plausible values carry the estimates' errors"
    )
    add_output(parser, "write the CSV there")


def score(arguments: Namespace) -> int:
    """write each row's factor scores as CSV"""
    from mnlfa_lang.analysis.scoring.fixed import fixed_scores
    from mnlfa_lang.data.readers.formats import SPREADSHEETS

    path, options, found = arguments.models[0], given_options(arguments), 0
    for_new_rows = {name: value for name, value in options.items() if name in READING_OPTIONS}
    with item_bank_limits():
        tree, uses = read("" if is_saved(path) else path, options)
        declared = uses.options
        # A few new rows cannot show what a model leaves free; its own data can.
        needs_fit = is_saved(path) or (arguments.new and declared.data and mnlfa.lower(tree, **options).n_free)
    settings = (arguments.method, arguments.draws, declared.seed, arguments.draw_parameters)
    frame = None if needs_fit else fixed_scores(tree, arguments.new, *settings, options)
    if frame is None:
        if arguments.new and arguments.new.suffix.lower() in SPREADSHEETS:
            arguments.sheet = None  # it names the new rows, and must not change the fitted ones
        fit = obtain_fit(path, arguments, ("data", "seed", *READING_OPTIONS))
        data = arguments.new or (arguments.data if is_saved(path) else None)
        frame, found = fit.scores(data, *settings, **for_new_rows), fit_status(fit)
    for note, count in frame.iloc[:, -1].value_counts().items():
        if note:
            tell(f"{count} of {len(frame)} rows: {note}")
    if not frame.attrs.get("id"):
        frame.insert(0, "row", frame.index + 1, allow_duplicates=True)
    write_table(frame, arguments)
    return found


def simulate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-n", "--n", type=int, help="the number of rows (default: as in the data)")
    parser.add_argument("--factors", action="store_true", help="add the true factor scores")
    add_output(parser, "write the CSV there")


def simulate(arguments: Namespace) -> int:
    """write simulated data as CSV, from the model's values or, if it lacks some, from a fit"""
    from mnlfa_lang.analysis.simulation import MissingValues

    path, options = arguments.models[0], given_options(arguments)
    declared = read("" if is_saved(path) else path, options)[1].options
    draws = {"n": arguments.n, "seed": declared.seed, "factors": arguments.factors}
    if not is_saved(path):
        try:
            write_table(mnlfa.simulate(path, **options | draws), arguments)
            return 0
        except MissingValues:
            if not declared.data:
                raise
            tell("The model does not give every value, so it is fitted first.")
    fit = obtain_fit(path, arguments, ("data", "seed"))
    if fit.converged:
        write_table(mnlfa.simulate(fit, declared.data if is_saved(path) else None, **draws), arguments)
    return fit_status(fit)


def report_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--by", help="test every item for DIF on these terms, and report the model that allows for it")
    parser.add_argument("--anchors", help="for those tests, as in `mnlfa dif`")
    add_output(parser, "write the page there (default: standard output)")


def report(arguments: Namespace) -> int:
    """write one self-contained HTML page about a fit"""
    tests = None
    if arguments.by:
        tests = mnlfa.dif(model_path(arguments), by=arguments.by, anchors=arguments.anchors, **given_options(arguments))
    fit = mnlfa.fit(tests.model) if tests and tests.verdict else obtain_fit(arguments.models[0], arguments)
    page = fit.report(dif=tests)
    with output_of(arguments) as file:
        file.write(page)
    return max(fit_status(fit), status(tests.diagnoses if tests else ()))
