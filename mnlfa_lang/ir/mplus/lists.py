"""MODEL: a statement's lists of variables, written out, with their labels."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mnlfa_lang.errors import ModelError, ParseError, Span, suggest
from mnlfa_lang.ir.mplus.names import Ledger, NameList, unsupported
from mnlfa_lang.syntax import tree as syntax
from mnlfa_lang.syntax.mplus.nodes import Enclosed, Figure, Variable

PART = re.compile(r"([^$#]+)(?:([$#])0*(\d{1,3}))?")


class Element(NamedTuple):
    """One variable of a list. `part` is the `$1` or `#1` after its name."""

    name: str
    part: str
    written: Variable
    in_brackets: bool = False


class Segment(NamedTuple):
    """Elements, and the labels in the parentheses after them."""

    elements: list[Element]
    labels: list[str]
    span: Span


class ListReader:
    """It notes in `spans` where each variable is first named."""

    def __init__(self, latent: NameList, used: NameList, spans: dict[str, Span], ledger: Ledger) -> None:
        self.latent, self.used, self.spans, self.ledger = latent, used, spans, ledger
        self.labels: dict[str, str] = {}  # as the model will spell them, by their lower case

    def elements(self, node: syntax.Node, settable: bool = True, in_brackets: bool = False) -> list[Element]:
        if not isinstance(node, Variable) or (node.setting and not settable):
            raise ParseError("only names can stand here", "Look for a missing `;` before this statement.", node.span)
        ends = [PART.fullmatch(end) for end in (node.first, node.last or node.first)]
        if not (ends[0] and ends[1]) or ends[0][2] != ends[1][2]:
            raise ModelError("these are not the two ends of a list", "Write it as in u1$1-u5$1.", node.span)
        (first, sign, low), (last, _, high) = ends[0].groups(), ends[1].groups()
        among = self.latent if first in self.latent else self.used
        if first not in among and first.lower() not in ("by", "on", "with"):
            remedy = suggest(first, [*among.names, *self.latent.names], "variables in use")
            raise ModelError(f"{first} is not in USEVARIABLES, and no statement defines it", remedy, node.span)
        names = among.between(first, last, node.span)
        if sign and (int(low) > int(high) or (len(names) > 1 and int(low) != int(high))):
            remedy = "List one threshold of several items, as in u1$2-u5$2, or one item's, as in u1$1-u1$3."
            raise unsupported("a list that runs over both items and thresholds is", remedy, node.span)
        parts = [f"{sign}{number}" for number in range(int(low), int(high) + 1)] if sign else [""]
        self.ledger.spend(len(names) * len(parts), node.span)
        for name in names:
            self.spans.setdefault(name, node.span)
        return [Element(name, part, node, in_brackets) for name in names for part in parts]

    def segments(self, entries: Sequence[syntax.Node], alone: bool = False) -> Iterator[Segment]:
        """Labels are for the variables on their own line, or on the one above if that has none."""
        flat: list[tuple[syntax.Node, bool]] = []
        for node in entries:
            if isinstance(node, Enclosed) and node.opening == "{":
                remedy = "Remove it: under maximum likelihood a categorical item's residual variance is fixed."
                raise unsupported("scale factors, which belong to WLSMV, are", remedy, node.span)
            in_brackets = alone and isinstance(node, Enclosed) and node.opening == "["
            flat += [(each, True) for each in node.entries] if in_brackets else [(node, False)]  # type: ignore[attr-defined]
        pending: list[Element] = []
        for node, in_brackets in flat:
            if isinstance(node, Enclosed) and node.opening == "(":
                if not pending:
                    raise ModelError("this label follows no parameter", "Put it after its variables.", node.span)
                line = pending[-1].written.span.end_line
                start = next(at for at, each in enumerate(pending) if each.written.span.end_line == line)
                yield from [Segment(pending[:start], [], node.span)] * bool(start)
                yield Segment(pending[start:], self._labels(node), node.span)
                pending = []
            else:
                pending += self.elements(node, in_brackets=in_brackets)
        if pending:
            yield Segment(pending, [], pending[0].written.span)

    def _labels(self, enclosed: Enclosed) -> list[str]:
        written: list[str] = []
        for node in enclosed.entries:
            if isinstance(node, Figure):
                high = node.low if node.high is None else node.high
                if not (node.low.is_integer() and 0 <= node.low <= high < 1e9):
                    raise ModelError("an equality is a whole number", "Write (1), or a list such as (1-4).", node.span)
                self.ledger.spend(int(high - node.low), node.span)
                written += map(str, range(int(node.low), int(high) + 1))
            else:
                written += self.ledger.new_names([node])
        for label in written:
            if label.lower() not in self.labels:
                self.labels[label.lower()] = self.ledger.fresh(f"eq{label}" if label.isdigit() else label)
        return [self.labels[label.lower()] for label in written]
