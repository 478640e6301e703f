"""The `classify` command."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import mnlfa_lang as mnlfa
from mnlfa_lang.cli.commands import UNTRUSTWORTHY, _fits_status, _options, _print, _status
from mnlfa_lang.errors import MnlfaError, OptionError

PICTURES = (".png", ".pdf", ".svg")


def add_arguments(parser: ArgumentParser) -> None:
    rule = parser.add_mutually_exclusive_group(required=True)
    rule.add_argument("--select", type=float, metavar="P", help="the proportion selected, from the top")
    rule.add_argument("--cut", type=float, metavar="SCORE", help="the lowest weighted sum that is selected")
    add = parser.add_argument
    add("--by", help="the group or a covariate (default: @group, or the only covariate)")
    add("--reference-group", metavar="LEVEL", help="whom the others are compared with; it never changes the fit")
    add("--factor-weights", action="append", metavar="F=1,G=2", help="(default: 1 each; if given, 0 for the others)")
    add("--item-weights", action="append", metavar="Y1=1,Y2=2", help="(default: the factor's weight)")
    add("--mixing", metavar="SHARES", help="sample (the default), equal, or A=0.7,B=0.3")
    add("--at", action="append", metavar="V1,V2", help="values of a continuous covariate; --at=-1,0 if one is negative")
    add("--drop-items", action="store_true", help="also show the test without each item")
    add("--each-factor", action="store_true", help="also show each factor alone")
    add("--level", type=float, default=0.95, help="of the confidence intervals (default: 0.95)")
    add("--no-intervals", action="store_true", help="leave out the confidence intervals")
    add("--plot", type=Path, metavar="FILE", help="write the ellipses, or the curves, as .png, .pdf or .svg")


def classify(arguments: Namespace) -> int:
    """show how DIF affects selection by a sum score, from the model's values or, if it lacks some, from a fit"""
    from mnlfa_lang.analysis.simulation import MissingValues
    from mnlfa_lang.api.front import read

    if arguments.plot and (arguments.plot.suffix.lower() not in PICTURES or not arguments.plot.parent.is_dir()):
        raise OptionError(f"cannot write {arguments.plot}", "Name a .png, .pdf or .svg file in an existing folder.")
    settings, options = _settings(arguments), _options(arguments)
    tree, declared = read(arguments.models[0], options)
    try:
        result = mnlfa.classify(tree, **settings, **options)
    except MissingValues:
        if not declared.options.data:
            raise
        print("The model does not give every value, so it is fitted first.", file=sys.stderr)
        fit = mnlfa.fit(tree, **options)
        try:
            result = mnlfa.classify(fit, **settings)
        except MnlfaError as error:
            if fit.trustworthy or isinstance(error, OptionError):
                raise
            print(f"skipped: {error.cause}", file=sys.stderr)
            return _fits_status([fit])
    _print(arguments, result, result.to_dict())
    _status(result.diagnoses, tree.source)
    if arguments.plot:
        try:
            result.plot().savefig(arguments.plot, dpi=200)
        except OSError as error:
            raise OptionError(f"cannot write {arguments.plot}: {error.strerror}", "Name another file.") from None
    return 0 if result.trustworthy else UNTRUSTWORTHY


def _settings(arguments: Namespace) -> dict[str, Any]:
    mixing = arguments.mixing
    return {
        **{
            name: getattr(arguments, name)
            for name in ("by", "select", "cut", "reference_group", "drop_items", "each_factor")
        },
        "factor_weights": _pairs(arguments.factor_weights, "--factor-weights"),
        "item_weights": _pairs(arguments.item_weights, "--item-weights"),
        "mixing": _pairs([mixing], "--mixing") if "=" in (mixing or "") else mixing,
        "at": arguments.at and ",".join(arguments.at).split(","),
        "level": None if arguments.no_intervals else arguments.level,
    }


def _pairs(texts: list[str] | None, flag: str) -> dict[str, float] | None:
    if texts is None:
        return None
    found: dict[str, float] = {}
    for part in ",".join(texts).split(","):
        name, _, value = (each.strip() for each in part.rpartition("="))
        if name in found:
            raise OptionError(f"{flag} names {name} twice", "Keep one of them.")
        try:
            found[name] = float(value if name else "")
        except ValueError:
            raise OptionError(f"{flag} cannot take {part!r}", f"Write names and numbers: {flag} a=0.7,b=0.3.") from None
    return found
