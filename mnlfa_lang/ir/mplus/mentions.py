"""MODEL: the latent variables that its statements define, and the parameters that they mention."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mnlfa_lang.errors import ModelError, ParseError, Span
from mnlfa_lang.ir.mplus.cells import BETWEEN, WITHIN, Address, GroupCell, pair
from mnlfa_lang.ir.mplus.lists import Element, ListReader, Segment
from mnlfa_lang.ir.mplus.names import Ledger, NameList, unsupported
from mnlfa_lang.ir.mplus.placement import PlacedStatement
from mnlfa_lang.ir.mplus.setup.options import EXPLORATORY, refuse
from mnlfa_lang.ir.mplus.setup.variables import INFLATED, Variables
from mnlfa_lang.ir.specification import Slot
from mnlfa_lang.syntax.mplus.nodes import Enclosed, Mark, ModelStatement, Variable

MAX_PRODUCT = 4


class Growth(NamedTuple):
    level: int
    factors: list[str]  # the intercept first
    outcomes: list[str]
    span: Span


class Mentions:
    """A path's `sources` are the variables whose product predicts. The last mention of a parameter holds."""

    def __init__(
        self, placed: Sequence[PlacedStatement], variables: Variables, two_level: bool, ledger: Ledger
    ) -> None:
        self.variables, self.ledger = variables, ledger
        self.latent = NameList("a latent variable")
        self.factors: dict[str, int] = {}
        self.products: dict[str, tuple[str, ...]] = {}
        self.slopes: dict[str, list[tuple[str, str]]] = {}  # each random slope's outcomes and predictors
        self.growth: list[Growth] = []
        self.overall: dict[Address, GroupCell] = {}
        self.by_group: list[dict[Address, GroupCell]] = [{} for _ in range(len(variables.groups) or 1)]
        self.spans: dict[str, Span] = {}
        self.lists = ListReader(self.latent, variables.used, self.spans, ledger)
        self._has_marker: set[str] = set()
        self._define_latent(placed)
        self.factors |= dict.fromkeys(self.slopes, BETWEEN if two_level else WITHIN)
        self.order = {name: at for at, name in enumerate([*self.latent.names, *variables.used.names])}
        for each in sorted(placed, key=lambda each: each.statement.operator != "XWITH"):
            self._level, self._is_overall = each.level, each.group is None
            self._cells = self.overall if each.group is None else self.by_group[each.group]
            self._read(each.statement)

    def _define_latent(self, placed: Sequence[PlacedStatement]) -> None:
        for statement, level, _ in sorted(placed, key=lambda each: bool(each.statement.effects)):
            _refuse_exploratory(statement)
            if statement.effects and statement.operator == "BY":
                remedy = "Let loadings depend on covariates, with CONSTRAINT and MODEL CONSTRAINT."
                raise unsupported("random loadings are", remedy, statement.span)
            if any(isinstance(each, Variable) and each.setting for each in statement.effects):
                remedy = "Remove the `*`, for a slope that varies only between clusters."
                raise unsupported("slopes that vary at both levels are", remedy, statement.span)
            defined = statement.effects or (statement.left if statement.operator == "BY" else ())
            is_slope = statement.operator in ("ON", "PON")
            for name in self.ledger.new_names(defined):
                if name in self.variables.used:
                    raise ModelError(f"{name} is an observed variable", "Give the latent one a name.", statement.span)
                if name not in self.latent:
                    self.latent.add(name, self.ledger.fresh(name, is_label=False))
                name = self.latent.spelled(name, statement.span)
                self.spans.setdefault(name, statement.span)
                if statement.operator != "XWITH" and self.factors.setdefault(name, level) != level:
                    raise ModelError(f"{name} is defined at both levels", "Give each its own name.", statement.span)
                if is_slope:
                    self.slopes[name] = []

    def _read(self, statement: ModelStatement) -> None:
        effects = [self.latent.spelled(name, statement.span) for name in self.ledger.new_names(statement.effects)]
        if effects and statement.operator in ("", "AT"):
            return self._growth(effects, statement)
        if not statement.operator:
            for segment in self.lists.segments(statement.left, alone=True):
                self._set([(self._own(element), element) for element in segment.elements], segment)
            return None
        if statement.operator in ("XWITH", "AT") and not effects:
            raise ModelError(f"{statement.operator} needs a name", "Write it as in fg | f XWITH g;", statement.span)
        left = [element for node in statement.left for element in self.lists.elements(node, settable=False)]
        segments = list(self.lists.segments(statement.right))
        right = [element for segment in segments for element in segment.elements]
        if statement.operator in ("PON", "PWITH") and len(left) != len(right):
            cause = f"{statement.operator} has {len(left)} variables on its left and {len(right)} on its right"
            raise ModelError(cause, "Give it as many on each side.", statement.span)
        self.ledger.spend(len(left) * (1 if statement.operator in ("PON", "PWITH") else len(right)), statement.span)
        if effects:
            return self._random(effects, left, right, statement)
        if not right and statement.operator != "BY":
            raise ParseError(f"nothing follows {statement.operator}", "Name some variables.", statement.span)
        partners = iter(left)
        for segment in segments:
            paired = statement.operator in ("PON", "PWITH")
            couples = [(next(partners), each) for each in segment.elements] if paired else []
            couples = couples or list(itertools.product(left, segment.elements))
            found: dict[Address, Element] = {}
            for first, second in couples:
                if address := self._between(statement.operator.removeprefix("P"), first, second):
                    found[address] = second
            self._set(list(found.items()), segment, len(left))
        return None

    def _set(self, found: Sequence[tuple[Address, Element]], segment: Segment, n_left: int = 1) -> None:
        labels: Sequence[str | None] = segment.labels or [None]
        if len(labels) == n_left != len(found) and len(found) == n_left * len(segment.elements):
            labels = [label for label in labels for _ in segment.elements]
        elif len(labels) == 1:
            labels = list(labels) * len(found)
        if len(labels) != len(found):
            remedy = "Give one label, or one for each. Labels are for all the variables on their line."
            raise ModelError(f"there are {len(labels)} labels for {len(found)} parameters", remedy, segment.span)
        for (address, element), label in zip(found, labels):
            value = _fixed_value(element.written)
            if address.slot.kind == "loading" and self._is_overall and address.slot.sources[0] not in self._has_marker:
                self._has_marker.add(address.slot.sources[0])
                value = value if element.written.setting else 1.0
            self._put(address, GroupCell(element.written.span, value, label if value is None else None))

    def _put(self, address: Address, cell: GroupCell) -> None:
        for name in (name.partition("#")[0] for name in address.slot.variables):
            is_slope = name in self.slopes and address.slot.kind == "path" and len(address.slot.sources) > 1
            absent = self.variables.roles["BETWEEN" if address.level == WITHIN else "WITHIN"]
            if not is_slope and (self.factors.get(name, address.level) != address.level or name in absent):
                level = "%WITHIN%" if address.level == WITHIN else "%BETWEEN%"
                raise ModelError(f"{name} is not a variable at {level}", "Move this to its level.", cell.span)
        self._cells[address] = cell

    def _variable(self, element: Element) -> str:
        """The name of one that has a distribution of its own."""
        if element.name not in self.factors and element.name in self.latent.names:
            remedy = "An interaction can only stand on the right of ON."
            raise ModelError(f"{element.name} is an interaction", remedy, element.written.span)
        if element.part.startswith("#") and self.variables.family(element.name) != "nominal":
            raise refuse(element.name + element.part, INFLATED, element.written.span)
        if element.part:
            remedy = "A threshold stands in brackets, and a nominal category on the left of ON."
            raise unsupported(f"{element.name}{element.part} in this place is", remedy, element.written.span)
        return element.name

    def _own(self, element: Element) -> Address:
        """A variance, a mean or a threshold."""
        name, family, span = element.name, self.variables.family(element.name), element.written.span
        if element.in_brackets and element.part.startswith("$") and family == "ordinal":
            return Address(
                BETWEEN if name in self.variables.roles["BETWEEN"] else WITHIN,
                Slot("extra", name, (f"t{element.part[1:]}",)),
            )
        if element.in_brackets and family in ("gpcm", "nominal"):
            remedy = "Remove it, and they are free. Or convert the input, and constrain the thresholds there."
            raise unsupported(f"setting the thresholds or intercepts of the {family} item {name} is", remedy, span)
        self._variable(element)
        if element.in_brackets and family == "ordinal":
            raise ModelError(f"{name} is categorical and has no intercept", f"Write [{name}$1].", span)
        if element.in_brackets:
            return Address(self._level, Slot("intercept", name))
        if family == "censored" or self.variables.is_normal(name, self._level):
            return Address(self._level, Slot("variance", name))
        if family == "negbin":
            return Address(self._level, Slot("extra", name, ("dispersion",)))
        remedy = "Remove it: under maximum likelihood its residual variance is fixed."
        raise ModelError(f"the {family} variable {name} has no variance to estimate", remedy, span)

    def _between(self, operator: str, first: Element, second: Element) -> Address | None:
        span = second.written.span
        if operator == "WITH":
            names = self._variable(first), self._variable(second)
            for name in names if names[0] != names[1] else ():
                if not self.variables.is_normal(name, self._level):
                    family = self.variables.family(name)
                    remedy = "Give the pair a factor of its own, or convert the input and add the covariance there."
                    raise ModelError(
                        f"under maximum likelihood Mplus has no WITH for the {family} {name}", remedy, span
                    )
            return pair(self._level, *names, self.order) if names[0] != names[1] else None
        if first.name == second.name:
            raise ModelError(f"{first.name} is on both sides of {operator}", "Remove it from one.", span)
        if operator == "BY":
            if self.variables.family(second.name) == "nominal":
                remedy = f"Write {second.name} ON {first.name}, which gives each category its own slope."
                raise unsupported("a nominal indicator in BY is", remedy, span)
            return Address(self._level, Slot("loading", self._variable(second), (self._variable(first),)))
        is_category = first.part.startswith("#") and self.variables.family(first.name) == "nominal"
        target = first.name + first.part if is_category else self._variable(first)
        return Address(self._level, Slot("path", target, self._multiplied(second)))

    def _multiplied(self, element: Element) -> tuple[str, ...]:
        return self.products[element.name] if element.name in self.products else (self._variable(element),)

    def _random(self, names: list[str], left: list[Element], right: list[Element], statement: ModelStatement) -> None:
        """Interactions and random slopes."""
        couples = list(zip(left, right) if statement.operator == "PON" else itertools.product(left, right))
        plain = all(isinstance(node, Variable) and not node.setting for node in statement.right)
        if statement.operator not in ("ON", "PON", "XWITH") or not plain or len(names) not in (1, len(couples)):
            remedy = "Write it as in s | y ON x; or fg | f XWITH g;"
            raise ModelError("this defines no random slope or interaction", remedy, statement.span)
        if not couples or (statement.operator == "XWITH" and len(names) != len(couples)):
            raise ModelError("each name needs one pair of variables", "Name each pair.", statement.span)
        for name, (first, second) in zip(itertools.cycle(names), couples):
            if statement.operator == "XWITH":
                self.products[name] = self._multiplied(first) + self._multiplied(second)
                if name in self.factors or len(self.products[name]) > MAX_PRODUCT:
                    raise ModelError(f"{name} cannot be this interaction", "Rename or simplify it.", statement.span)
                continue
            outcome, predictor = self._variable(first), self._variable(second)
            if self._level == BETWEEN:
                raise ModelError("a random slope is defined at %WITHIN%", "Move it there.", statement.span)
            self.slopes[name].append((outcome, predictor))
            self._put(Address(WITHIN, Slot("path", outcome, (name, predictor))), GroupCell(statement.span, 1.0))

    def _growth(self, factors: list[str], statement: ModelStatement) -> None:
        """The loadings are the powers of the time scores."""
        segments = list(self.lists.segments(statement.left))
        outcomes = [element for segment in segments for element in segment.elements]
        names = [self._variable(element) for element in outcomes]
        times = self.ledger.listed(statement.right, NameList("in TSCORES", self.variables.roles["TSCORES"]))
        if statement.operator and len(times) != len(outcomes):
            raise ModelError("AT needs one time for each outcome", "List as many of each.", statement.span)
        if len(outcomes) == 1 and not outcomes[0].written.setting and not times:
            remedy = "Let the variance depend on covariates, with CONSTRAINT and MODEL CONSTRAINT."
            raise unsupported("random variances are", remedy, statement.span)
        if len(factors) > MAX_PRODUCT + 1 or len(set(factors)) < len(factors) or set(factors) & set(names):
            raise ModelError("these cannot be one process's growth factors", "Write i s q | ...", statement.span)
        self.ledger.spend(len(factors) * len(outcomes), statement.span)
        self.growth.append(Growth(self._level, factors, names, statement.span))
        self._has_marker.update(factors)
        for power, factor in enumerate(factors):
            addresses = {name: Address(self._level, Slot("loading", name, (factor,))) for name in names}
            if power == 1 and not times:
                for segment in segments:
                    self._set([(addresses[element.name], element) for element in segment.elements], segment)
                continue
            for at, element in enumerate(outcomes):
                score = _fixed_value(element.written) if power and not times else 0.0
                if score is None or abs(score) > 1e50:
                    remedy = "Fix every time score with `@`, or fit an intercept and one slope."
                    raise ModelError("a quadratic growth factor needs fixed time scores", remedy, element.written.span)
                cell = GroupCell(element.written.span, float(f"{score**power:.15g}"))
                self._put(addresses[element.name], cell)
                if power and times:
                    self._put(addresses[element.name]._replace(term=(times[at],) * power), replace(cell, value=1.0))


def _fixed_value(written: Variable) -> float | None:
    """A starting value cannot change the maximum, so it is left out."""
    if written.setting == "@" and written.value is None:
        remedy = f"Give the value, as in {written.first}@1."
        raise unsupported("fixing a parameter at Mplus's starting value is", remedy, written.span)
    return written.value if written.setting == "@" else None


def _refuse_exploratory(statement: ModelStatement) -> None:
    for node in (*statement.left, *statement.right):
        in_set = isinstance(node, Enclosed) and any(
            isinstance(each, Mark) and each.text == "*" for each in node.entries
        )
        if in_set or (isinstance(node, Variable) and node.setting == "~"):
            raise refuse("EFA in MODEL", EXPLORATORY, node.span)
