"""Mplus input to a syntax tree: the same model as text in this language, with each part's place in the input."""

import os
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from mnlfa_lang.errors import MnlfaError, ModelError, OptionError, Original, ParseError, Source, Span, located
from mnlfa_lang.ir.mplus import directives
from mnlfa_lang.ir.mplus.cells import BETWEEN, CellTable, Line
from mnlfa_lang.ir.mplus.defaults import with_defaults
from mnlfa_lang.ir.mplus.equations import Equations
from mnlfa_lang.ir.mplus.indirect import IndirectEffects
from mnlfa_lang.ir.mplus.mentions import Mentions
from mnlfa_lang.ir.mplus.moderation import Moderation
from mnlfa_lang.ir.mplus.names import Ledger, NameList, Shortener
from mnlfa_lang.ir.mplus.placement import place_statements
from mnlfa_lang.ir.mplus.regressions import Regressions
from mnlfa_lang.ir.mplus.relations import RelationWriter
from mnlfa_lang.ir.mplus.setup import requests
from mnlfa_lang.ir.mplus.setup.analysis import read_analysis, read_types
from mnlfa_lang.ir.mplus.setup.define import ColumnMaker, column_text
from mnlfa_lang.ir.mplus.setup.files import data_lines
from mnlfa_lang.ir.mplus.setup.options import CommandOptions, title_of
from mnlfa_lang.ir.mplus.setup.variables import FAMILIES, file_columns, read_variables
from mnlfa_lang.syntax import tree as syntax
from mnlfa_lang.syntax.characters import LINE_BREAK, LOOKALIKES, visible
from mnlfa_lang.syntax.formatter import format_model, spell
from mnlfa_lang.syntax.limits import allowed
from mnlfa_lang.syntax.mplus.commands import InputCommand, Passage, split_commands
from mnlfa_lang.syntax.parser import MAX_CHARACTERS, parse

TITLE_WIDTH = 116


def translate_file(path: Path) -> syntax.Tree:
    try:
        # Mplus reads bytes, so a comment or a title can be in any encoding.
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(allowed(MAX_CHARACTERS) + 1)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}", "Check the path of the input.") from None
    return translate(text, path)


def translate(text: str, path: Path | None = None) -> syntax.Tree:
    if len(text) > allowed(MAX_CHARACTERS):
        raise ParseError(f"the input has over {allowed(MAX_CHARACTERS):,} characters", "Shorten it with lists.")
    text = LINE_BREAK.sub("\n", visible(text)).translate(LOOKALIKES).rstrip("\x1a")
    name = os.fspath(path) if path else None
    with located(Source(text, name)):
        translator = _Translator(split_commands(text), path and path.parent)
        paragraphs = translator.paragraphs()
    lines = [line for paragraph in paragraphs for line in paragraph]
    body = "\n\n".join("\n".join(line.text for line in paragraph) for paragraph in paragraphs if paragraph)
    try:
        tree = parse(format_model("\n".join([*translator.title(), body, "", *translator.comments()])))
    except MnlfaError as error:  # a limit on its size
        raise type(error)(f"once it is translated, {error.cause}", "Make the model smaller.") from None
    notes = tuple(dict.fromkeys(translator.ledger.notes))
    original = Original(text, tuple(_marks(tree, lines)), notes, translator.requests)
    return syntax.Tree(tree.statements, tree.comments, Source(tree.source.text, name, original))


def _marks(tree: syntax.Tree, lines: Sequence[Line]) -> Iterator[tuple[int, int, Span]]:
    for statement, line in zip(tree.statements, lines, strict=True):
        yield statement.span.line, 0, line.span
        right = statement.right if isinstance(statement, syntax.Relation) else None
        terms = right.operands if isinstance(right, syntax.Chain) and right.operators[0] in "+-" else ()
        for at, term in enumerate(terms):
            place = line.term_spans[at] if len(line.term_spans) == len(terms) else line.span
            yield term.span.line, term.span.column, place


class _Translator:
    def __init__(self, commands: Sequence[InputCommand], folder: Path | None) -> None:
        self.commands: dict[str, list[InputCommand]] = defaultdict(list)
        for command in commands:
            self.commands[title_of(command)].append(command)
        self.folder, self.ledger, self.start = folder, Ledger(), commands[0].span
        self.requests: requests.Requests = {}
        self.settings = self._options("ANALYSIS")
        read_types(self.settings)  # what is refused as a whole is named before its parts
        self.data, self.given = self._options("DATA"), self._options("VARIABLE")
        self.columns = file_columns(self.given, self._span("VARIABLE"), self.ledger)
        self.in_file = list(self.columns.names)
        self.maker = ColumnMaker(self.columns, self.ledger, grouped="GROUPING" in self.given)
        self.selections = list(self._selections())
        domain_weights = self._domain_weights()
        self._define()
        self.variables = read_variables(self.given, self.columns, self.in_file, self.ledger)
        self.variables.roles["WEIGHT"] = domain_weights or self.variables.roles["WEIGHT"]

    def _statements(self, title: str) -> list[Passage]:
        return [statement for command in self.commands[title] for statement in command.statements]

    def _options(self, title: str) -> CommandOptions:
        return CommandOptions(title, self._statements(title))

    def _span(self, title: str) -> Span:
        return next((command.span for command in self.commands[title]), self.start)

    def _selections(self) -> Iterator[tuple[str, Span]]:
        """Conditions on the file's rows."""
        if "NOBSERVATIONS" in self.data:
            count = self.data.one("NOBSERVATIONS")
            if not re.fullmatch(r"[0-9]{1,12}", count.text):
                raise OptionError("NOBSERVATIONS takes one number", "Give the number of rows to read.", count.span)
            yield f"row() <= {int(count.text)}", count.span
        if "USEOBSERVATIONS" in self.given:
            yield self.maker.condition(self.given.one("USEOBSERVATIONS"))[0], self.given.span("USEOBSERVATIONS")

    def _define(self) -> None:
        self.maker.cluster = self._first_name("CLUSTER")
        self.maker.define(self._statements("DEFINE"))
        for command in self.commands["DATA TWOPART"]:
            self.maker.two_part(CommandOptions("DATA TWOPART", command.statements), command.span)

    def _first_name(self, option: str) -> str | None:
        return next(iter(self.ledger.new_names(self.given.values(option))), None)

    def _domain_weights(self) -> list[str]:
        """Rows outside a subpopulation get the weight 0, and so still count among the design's clusters."""
        if "SUBPOPULATION" not in self.given:
            return []
        span, weight = self.given.span("SUBPOPULATION"), self._first_name("WEIGHT")
        condition, inputs = self.maker.condition(self.given.one("SUBPOPULATION"))
        weights = [self.columns.spelled(weight, span)] if weight else []
        expression = f"ifelse({condition}, {column_text(weights[0]) if weights else 1}, 0)"
        return [self.maker.add(self.ledger.fresh("domain_weight"), expression, span, [*inputs, *weights])]

    def paragraphs(self) -> list[list[Line]]:
        variables, ledger = self.variables, self.ledger
        model_span = self._span("MODEL")
        placed = place_statements(
            self.commands["MODEL"], [label for _, label in variables.groups], "TWOLEVEL" in read_types(self.settings)
        )
        declared_at = next((self.given.span(option) for option in FAMILIES if option in self.given), self.start)
        families = {variables.family(name) for name in variables.used.names}
        analysis = read_analysis(self.settings, families, bool(variables.roles["WEIGHT"]), declared_at, ledger)
        directives.check_design(variables, self.given, analysis, self._span("ANALYSIS"))
        mentions = Mentions(placed, variables, analysis.two_level, ledger)
        table = with_defaults(mentions, analysis, model_span)
        if not any(table.responses.values()):
            raise ModelError("the model has no observed response", "Check USEVARIABLES.", model_span)

        equations = Equations(mentions.lists.labels, table.labels, NameList("", variables.roles["CONSTRAINT"]), ledger)
        equations.read_constraints(self._statements("MODEL CONSTRAINT"))
        equations.read_tests(self._statements("MODEL TEST"))
        IndirectEffects(table, mentions, equations).read(self._statements("MODEL INDIRECT"))
        incomplete = self._incomplete()
        complete = self._complete(table, incomplete)
        incomplete.difference_update(complete)
        Regressions(table, mentions, equations, self.maker, incomplete, analysis.integrates).rewrite()
        Moderation(table, equations).rewrite()
        self._check_moderators(table)
        equation_lines, referenced = equations.lines(table.labels)
        writer = RelationWriter(table, variables, self.columns.names, referenced, set(equations.definitions), ledger)
        relation_lines = writer.lines()

        self.requests = requests.output_requests(self._statements("OUTPUT"))
        self.requests |= {"wald": ("; ".join(map(spell, equations.tests)),)} if equations.tests else {}
        if analysis.resamples and not variables.roles["REPWEIGHTS"]:
            self.requests["bootstrap"] = (str(analysis.resamples),)
        self.requests |= requests.score_requests(self._statements("SAVEDATA"), variables.roles["AUXILIARY"])
        head = [
            *self._data_lines(table, complete),
            *directives.family_lines(writer, self.given, model_span),
            *(directives.group_lines(writer, self.given.span("GROUPING")) if variables.groups else ()),
            *directives.design_lines(writer, self.given, self.settings, analysis, self._span("ANALYSIS")),
        ]
        return [head, relation_lines, equation_lines]

    def _check_moderators(self, table: CellTable) -> None:
        """A constraint can bring a covariate to a level where no statement names it."""
        for address, cells in table.cells.items():
            within = [name for name in address.term if name in self.variables.roles["WITHIN"]]
            if within and address.level == BETWEEN:
                remedy = f"Constrain this parameter by the CLUSTER_MEAN of {within[0]}, as a BETWEEN variable."
                raise ModelError(f"{within[0]} is not a variable at %BETWEEN%", remedy, cells[0].span)

    def _incomplete(self) -> set[str]:
        """The columns that can lack values."""
        missing = self.variables.missing
        found = set(self.in_file if "" in missing else missing)
        for column in self.maker.made:
            can_lack = column.inputs & found or re.search(r"\bNA\b", column.expression)
            found = found | {column.name} if can_lack else found - {column.name}
        return found

    def _complete(self, table: CellTable, incomplete: set[str]) -> list[str]:
        """Mplus leaves out a row that lacks any covariate, even one that bears on none of its responses."""
        names = list(dict.fromkeys([*self.variables.used.names, *self.variables.roles["CONSTRAINT"]]))
        if self.data.setting("LISTWISE", "ON OFF") == "ON":
            return names
        responses = {name for each in table.responses.values() for name in each}
        return [name for name in names if name in incomplete and name not in responses]

    def _data_lines(self, table: CellTable, complete: list[str]) -> Iterator[Line]:
        variables, selections = self.variables, self.selections
        if variables.groups:
            selections += directives.group_selection(variables, self.maker, self.given.span("GROUPING"))
        wanted = {*variables.used.names, *(name for names in variables.roles.values() for name in names)}
        wanted |= {name for address in table.cells for name in address.term}
        made = self.maker.needed_for(wanted)
        yield from data_lines(self.data, self.folder, len(self.in_file), self.ledger)
        yield Line(" ".join(["@names", *Shortener(self.in_file)(self.in_file)]), self.given.span("NAMES"))
        if variables.missing:
            yield from directives.missing_lines(variables, self.in_file, self.given.span("MISSING"))
        if selections:
            conditions = [f"({text})" if len(selections) > 1 else text for text, _ in selections]
            yield Line(f'@subset "{" and ".join(conditions)}"', selections[0][1])
        for column in made:
            yield Line(f'@define "{column_text(column.name)} = {column.expression}"', column.span)
        if complete:
            yield Line(" ".join(["@complete", *Shortener(self.columns.names)(complete)]), self._span("VARIABLE"))

    def title(self) -> list[str]:
        title = " ".join(word for command in self.commands["TITLE"] for word in command.body.text.split())
        return [f"# {textwrap.shorten(''.join(filter(str.isprintable, title)), TITLE_WIDTH)}"] * bool(title)

    def comments(self) -> list[str]:
        lines = requests.as_comments(self.requests)
        return ["\n".join(lines)] * bool(lines)
