"""The command's arguments and exit status."""

import argparse
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from mnlfa_lang import __version__
from mnlfa_lang.cli import commands
from mnlfa_lang.cli.interrupt import INTERRUPTED
from mnlfa_lang.errors import FitWarning, MnlfaError
from mnlfa_lang.ir.options import option_table

MISTAKE = 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mnlfa", description="Moderated nonlinear factor analysis.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"mnlfa {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        run: Callable[[argparse.Namespace], int], count: int | str = 1, formats: bool = True, options: bool = True
    ) -> argparse.ArgumentParser:
        added = subparsers.add_parser(run.__name__, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
        added.set_defaults(run=run)
        added.add_argument("models", nargs=count, type=Path, metavar="MODEL", help="a .mnl file")
        if formats:
            added.add_argument("--format", choices=["text", "json"], default="text")
        if options:
            _add_options(added.add_argument_group("options that override the model's directives"))
        return added

    fit = command(commands.fit)
    fit.add_argument("--at", action="append", metavar="X=1,Y=2", help="also show the implied parameters there")
    fit.add_argument("--standardized", action="store_true", help="also show standardised estimates (at --at, if given)")
    fit.add_argument("--wald", action="append", metavar="HYPOTHESIS", help="parameter names, or equations, between ;")
    fit.add_argument("--score-tests", action="store_true", help="also show modification indices")
    fit.add_argument("--bootstrap", type=int, metavar="N", help="also show intervals from N resamples")
    fit.add_argument("--seed", type=int, help="for the bootstrap")
    command(commands.check)
    command(commands.compare, count=2).add_argument("--scaling", choices=["auto", "2001", "2010"], default="auto")
    invariance = command(commands.invariance)
    invariance.add_argument("--by", help="a grouping column, or terms between commas (default: @group)")
    invariance.add_argument("--search", action="store_true", help="search forward for partial invariance")
    invariance.add_argument("--alpha", type=float, default=0.05, help="the search's level (default: 0.05)")
    simulate = command(commands.simulate, formats=False)
    simulate.add_argument("-n", "--n", type=int, help="the number of rows (default: as in the data)")
    simulate.add_argument("--seed", type=int)
    simulate.add_argument("--factors", action="store_true", help="add the true factor scores")
    fmt = command(commands.fmt, count="+", formats=False, options=False).add_mutually_exclusive_group()
    fmt.add_argument("--write", action="store_true", help="rewrite the files")
    fmt.add_argument("--check", action="store_true", help="exit with 1 if a file would change")
    return parser


def _add_options(group: argparse._ArgumentGroup) -> None:
    for name, option in option_table().items():
        flag = f"--{name.replace('_', '-')}"
        text = f"{option.help} ({', '.join(option.choices)})" if option.choices else option.help
        if option.kind == "flag":
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)
        elif option.kind in ("word", "count"):
            group.add_argument(flag, metavar="N" if option.kind == "count" else "WORD", help=text)
        else:
            group.add_argument(flag, nargs="+", action="append", metavar="WORD", help=text)


def main(arguments: Sequence[str] | None = None) -> int:
    parsed = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FitWarning)  # the commands print each diagnosis themselves
            status = parsed.run(parsed)
        sys.stdout.flush()
    except MnlfaError as error:
        print(error, file=sys.stderr)
        return MISTAKE
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has what it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status
