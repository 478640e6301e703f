"""MODEL: the level and the group that each statement is for."""

from collections.abc import Sequence
from typing import NamedTuple

from mnlfa_lang.errors import ModelError, suggest
from mnlfa_lang.ir.mplus.cells import BETWEEN, WITHIN
from mnlfa_lang.ir.mplus.setup.options import MIXTURES, refuse
from mnlfa_lang.syntax.mplus.commands import InputCommand, unrolled
from mnlfa_lang.syntax.mplus.nodes import ModelStatement
from mnlfa_lang.syntax.mplus.parser import parse_statement

SECTIONS = {"WITHIN": WITHIN, "BETWEEN": BETWEEN}


class PlacedStatement(NamedTuple):
    statement: ModelStatement
    level: int
    group: int | None


def place_statements(commands: Sequence[InputCommand], groups: Sequence[str], two_level: bool) -> list[PlacedStatement]:
    """Those for all groups come first."""
    placed, labels = [], [label.lower() for label in groups]
    for command in sorted(commands, key=lambda command: bool(command.qualifier)):
        if command.qualifier and command.qualifier.lower() not in labels:
            remedy = suggest(command.qualifier, groups, "groups")
            raise ModelError(f"{command.qualifier} is not a label in GROUPING", remedy, command.span)
        group, level = labels.index(command.qualifier.lower()) if command.qualifier else None, WITHIN * (not two_level)
        for passage in unrolled(command.statements):
            statement = parse_statement(passage, "model")
            for section in statement.sections:
                if (name := section.text.strip("% ").upper()) not in SECTIONS and not name.startswith("BETWEEN"):
                    raise refuse(section.text, MIXTURES, section.span)
                if not two_level or name not in SECTIONS:
                    remedy = "Write TYPE = TWOLEVEL, with %WITHIN% and %BETWEEN%."
                    raise ModelError(f"{section.text} is not a level of this model", remedy, section.span)
                level = SECTIONS[name]
            if statement.left and not level:
                raise ModelError("this statement has no level", "Put %WITHIN% or %BETWEEN% above it.", statement.span)
            placed += [PlacedStatement(statement, level, group)] * bool(statement.left)
    return placed
