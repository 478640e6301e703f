"""The commands that look for DIF."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import mnlfa_lang as mnlfa
from mnlfa_lang.cli.common import (
    add_output,
    add_over,
    add_plot,
    given_options,
    given_over,
    keeping,
    model_path,
    save_figure,
    show,
    status,
    unless_prevented,
)
from mnlfa_lang.errors import OptionError

BY = "terms between commas, such as male,age or 'male*age' (default: the model's covariates)"
FIGURES = {"effects": "plot", "anchors": "plot_anchors", "contrasts": "plot_contrasts", "levels": "plot_levels"}


def dif_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--by", help=BY)
    add_over(parser)
    add("--anchors", help="items between commas, or auto (the default), alignment, rank, iterative or others")
    add("--anchor-share", type=float, metavar="P", help="of the items, for rank (default: 0.2)")
    add(
        "--test",
        choices=["lrt", "score", "wald"],
        help="against a set of anchors (default: lrt, except in small levels)",
    )
    add("--method", choices=["mnlfa", "lms", "pi"], default="mnlfa")
    add("--adjust", choices=["bh", "holm"], default="bh", help="Benjamini-Hochberg (the default) or Holm")
    add("--alpha", type=float, default=0.05, help="(default: 0.05)")
    add("--no-follow-ups", dest="follow_ups", action="store_false", help="skip the uniform and non-uniform tests")
    add_output(parser, "write the model with the flagged items' DIF")
    add_plot(parser, "a figure")
    add("--figure", choices=FIGURES, default="effects", help="what --plot shows (default: the effect sizes)")


def dif(arguments: Namespace) -> int:
    """test each item for DIF"""
    names = ("by", "anchors", "anchor_share", "test", "method", "adjust", "alpha", "follow_ups")
    settings = {name: getattr(arguments, name) for name in names}
    result = mnlfa.dif(model_path(arguments), **settings, over=given_over(arguments), **given_options(arguments))

    def plot(path: Path) -> None:
        if len(result.effects):
            with unless_prevented(result):
                save_figure(getattr(result, FIGURES[arguments.figure])(), path)

    with keeping((arguments.output, result.write), (arguments.plot, plot)):
        show(arguments, result)
        return status(result.diagnoses)


def search_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--by", help=BY)
    add_over(parser)
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--strategy", choices=["auto", "sequential", "simultaneous"], help="(default: auto)")
    how.add_argument("--penalty", choices=["lasso", "mcp", "group"], help="choose by a penalty and BIC, not by tests")
    parser.add_argument(
        "--alpha", type=float, default=0.05, help="the false discovery rate, or the tests' level (default: 0.05)"
    )
    parser.add_argument("--steps", type=int, default=100, help="on the penalty's path (default: 100)")
    parser.add_argument("--save", type=Path, metavar="FILE.json", help="keep the final fit")
    add_output(parser, "write the final model")
    add_plot(parser, "the penalty's path")


def search(arguments: Namespace) -> int:
    """search for a model with the impact and DIF that the data support"""
    if arguments.plot and not arguments.penalty:
        raise OptionError("only a search with a penalty has a path to plot", "Add --penalty, or leave out --plot.")
    settings = {name: getattr(arguments, name) for name in ("by", "strategy", "penalty", "alpha", "steps")}
    result = mnlfa.search(model_path(arguments), **settings, over=given_over(arguments), **given_options(arguments))

    def plot(path: Path) -> None:
        if result.path is not None and len(result.path):
            save_figure(result.plot(), path)

    with keeping((arguments.output, result.write), (arguments.save, result.fit.save), (arguments.plot, plot)):
        show(arguments, result)
        return status(result.diagnoses)
