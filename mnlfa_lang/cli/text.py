"""The commands that only read model text."""

import json
from argparse import ArgumentParser, Namespace

import mnlfa_lang as mnlfa
from mnlfa_lang.cli.common import UNFORMATTED, given_options, model_path, show, status
from mnlfa_lang.cli.streams import standard_output, tell
from mnlfa_lang.errors import Diagnosis, MnlfaError
from mnlfa_lang.output import write_text


def check(arguments: Namespace) -> int:
    """print the expanded model and any diagnosis, without fitting"""
    try:
        model = mnlfa.lower(model_path(arguments), **given_options(arguments))
    except MnlfaError as error:
        if arguments.format == "json":  # an editor needs a mistake's place most of all
            mistake = Diagnosis("error", error.cause, error.remedy, span=error.span)
            show(arguments, None, data={"diagnoses": [mistake.record()]})
        raise
    diagnoses = mnlfa.check(model)
    show(arguments, model, data={**json.loads(model.to_json()), "diagnoses": [each.record() for each in diagnoses]})
    return status(diagnoses, model.source)


def fmt_arguments(parser: ArgumentParser) -> None:
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--write", action="store_true", help="rewrite the files")
    action.add_argument("--check", action="store_true", help="exit with 1 if a file would change")


def fmt(arguments: Namespace) -> int:
    """format model files, keeping their comments"""
    found = 0
    for path in arguments.models:
        tree = mnlfa.parse(path)
        formatted = mnlfa.format_model(tree)
        if not (arguments.check or arguments.write):
            with standard_output() as stream:
                stream.write(formatted)
        elif formatted != tree.source.text:
            if arguments.write:
                write_text(path, formatted)
            else:
                found = UNFORMATTED
            tell(f"{path} {'is not formatted' if arguments.check else 'was formatted'}")
    return found
