"""The table as statements, with only what this language's own defaults would not give."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from mnlfa_lang.errors import Span
from mnlfa_lang.ir.covarying import default_pairs
from mnlfa_lang.ir.equality import equality_words
from mnlfa_lang.ir.mplus.cells import BETWEEN, WITHIN, Address, CellTable, GroupCell, Line
from mnlfa_lang.ir.mplus.names import Ledger, Shortener, number_text, unsupported
from mnlfa_lang.ir.mplus.regressions import EVERY_THRESHOLD
from mnlfa_lang.ir.mplus.setup.variables import Variables
from mnlfa_lang.ir.specification import Item, Slot

WIDTH = 100
EQUAL = ("loadings", "intercepts")
SECTIONS = {"loading": 0, "path": 1, "product": 1, "intercept": 1, "variance": 3, "covariance": 3, "extra": 4}
MODERATION, MEANS = 2, 5  # the other sections of a model's text


class Summand(NamedTuple):
    """One term of a statement. Its left side is `function(subject)`, or the subject alone."""

    section: int
    function: str
    subject: str
    operator: str
    text: str
    span: Span


def term_text(names: Sequence[str]) -> str:
    return ":".join(name if power == 1 else f"{name}^{power}" for name, power in Counter(names).items())


class RelationWriter:
    """`referenced` are the labels that equations use, and `formulas` those that they define."""

    def __init__(
        self,
        table: CellTable,
        variables: Variables,
        columns: Sequence[str],
        referenced: set[str],
        formulas: set[str],
        ledger: Ledger,
    ) -> None:
        self.table, self.variables, self.ledger = table, variables, ledger
        self.shortened = Shortener(columns)
        self.referenced, self.formulas = referenced, formulas
        self.groups = [label for _, label in variables.groups]
        responses = [name for names in table.responses.values() for name in names]
        self.items = {name: Item(name, variables.family(name)) for name in responses}
        self.loadings: dict[str, list[Address]] = {}
        self.measures: dict[tuple[int, str], list[str]] = {}  # the factors of each indicator at each level
        for address in table.cells:
            if address.slot.kind == "loading" and not address.term:
                self.loadings.setdefault(address.slot.sources[0], []).append(address)
                self.measures.setdefault((address.level, address.slot.target), []).append(address.slot.sources[0])
        self._drop_idle_labels()
        self.std_lv = (
            len(self.groups) < 2
            and len(table.responses) < 2
            and bool(table.factors)
            and all(map(self._is_standard, table.factors))
        )
        self.equal: tuple[str, ...] = ()
        self.partial: list[str] = []
        if len(self.groups) > 1 and len(table.responses) > 1:
            self._label_ties()
        elif len(self.groups) > 1:
            self._hold_equal()

    def _drop_idle_labels(self) -> None:
        uses = Counter(cell.label for cells in self.table.cells.values() for cell in cells)
        kept = self.referenced | self.table.kept_labels
        for cells in self.table.cells.values():
            cells[:] = [
                cell if uses[cell.label] > 1 or cell.label in kept else replace(cell, label=None) for cell in cells
            ]

    def _is_standard(self, factor: str) -> bool:
        return self.table.cells[Address(self.table.factors[factor], Slot("variance", factor))][0].value == 1

    def _hold_equal(self) -> None:
        """By `@equal`, with `@partial` and labels for where Mplus's ties are not those."""
        indicators = {each.slot.target for addresses in self.loadings.values() for each in addresses}
        ordered = [name for name, item in self.items.items() if item.traits.categorical]
        shared = {address.slot.kind for address, cells in self.table.cells.items() if any(c.shared for c in cells)}
        ties_intercepts = "intercept" in shared or bool(indicators.intersection(ordered))
        self.equal = tuple(itertools.compress(EQUAL, ["loading" in shared, ties_intercepts]))
        self.partial = [f"{name}~1" for name in ordered if name not in indicators and ties_intercepts]
        for address, cells in self.table.cells.items():
            term = term_text(address.term)
            covered = equality_words(address.slot, term, self.items).intersection(self.equal)
            unlabelled = [cell for cell in cells if not cell.label]
            all_tied = all(cell.shared for cell in unlabelled)
            all_fixed = len({cell.value for cell in cells}) == 1 and cells[0].value is not None
            if not covered or all_tied or all_fixed:
                continue
            self.partial.append(address.slot.parameter_name(term))
            self._label_tie(address, cells)

    def _label_ties(self) -> None:
        """With two levels, `@equal` would free other means than Mplus does."""
        if item := next((name for name, item in self.items.items() if item.traits.categorical), None):
            what = "a two-level model of categorical variables in several groups is"
            raise unsupported(what, "Use dummy covariates for the groups.", self.table.spans[item])
        for address, cells in self.table.cells.items():
            self._label_tie(address, cells)

    def _label_tie(self, address: Address, cells: list[GroupCell]) -> None:
        if sum(cell.shared for cell in cells) > 1:
            label = self.ledger.fresh(f"{address.slot.kind}_{address.slot.target}")
            cells[:] = [replace(cell, label=label) if cell.shared else cell for cell in cells]

    def lines(self) -> list[Line]:
        if len(self.table.responses) == 1:
            return self._level_lines(WITHIN)
        span = next(iter(self.table.spans.values()))
        return [
            line for level in (WITHIN, BETWEEN) for line in (Line(f"\nlevel: {level}", span), *self._level_lines(level))
        ]

    def _level_lines(self, level: int) -> list[Line]:
        cells = {address: each for address, each in self.table.cells.items() if address.level == level}
        by_default = self._default_covariances(level, list(cells))
        summands = [
            self._summand(address, modifier, each[0].span)
            for address, each in cells.items()
            if (modifier := self._modifier(address, each, by_default)) is not None
        ]
        present = {frozenset(address.slot.variables) for address in cells if address.slot.kind == "covariance"}
        for first, second in by_default.values():
            if frozenset((first, second)) not in present and not (self._is_constant(level, first, second)):
                span = self.table.spans[first]
                summands.append(self._summand(Address(level, Slot("covariance", first, (second,))), "0*", span))
        summands += self._introductions(level, cells, summands)
        return list(self._merged(summands))

    def _default_covariances(self, level: int, addresses: list[Address]) -> dict[frozenset[str], tuple[str, str]]:
        coefficients = [(each.slot, term_text(each.term)) for each in addresses]
        factors = [name for name, its_level in self.table.factors.items() if its_level == level]
        items = self.table.responses[level]
        items = [name for name in items if self.items[name].may_covary or self.variables.is_normal(name, level)]
        covariates = {name for each in addresses for name in each.term}
        found = {}
        slopes = self.table.random_slopes.items() if level == BETWEEN else ()
        of_factors = [(effect.slot.target, slope) for effect, slope in slopes if effect.slot.target not in self.items]
        of_slopes = ((one[1], other[1]) for one, other in itertools.combinations(of_factors, 2) if one[0] != other[0])
        for couple in itertools.chain(default_pairs(coefficients, factors, items, covariates), of_slopes):
            self.ledger.spend(1, None)
            found[frozenset(couple)] = couple
        return found

    def _is_constant(self, level: int, *names: str) -> bool:
        """Whether one of them has no variance in any group."""
        variances = (self.table.cells.get(Address(level, Slot("variance", name))) for name in names)
        return any(cells and all(cell.value == 0 for cell in cells) for cells in variances)

    def _modifier(
        self, address: Address, cells: list[GroupCell], covarying: dict[frozenset[str], tuple[str, str]]
    ) -> str | None:
        """None if the coefficient needs no statement."""
        slot, values = address.slot, [cell.value for cell in cells]
        is_factor, is_labelled = slot.target in self.table.factors, any(cell.label for cell in cells)
        default: list[float | None] = [None] * len(cells)  # unless it is written
        stays_fixed = False  # even if it is written
        if address.term or slot.kind in ("path", "product", "extra"):  # the data may lack a threshold that is named
            return self._settings(address, cells, False)
        if slot.kind == "loading":
            stays_fixed = not self.std_lv and address == self.loadings[slot.sources[0]][0]
            is_marker = stays_fixed and set(values) == {1} and self._has_free_loading(slot.sources[0])
            return "" if is_marker else self._settings(address, cells, stays_fixed)
        if slot.kind == "intercept" and slot.target in self.table.random_slopes.values():
            return None
        if slot.kind == "intercept" and is_factor:
            default = [0.0, *[None if "intercepts" in self.equal else 0.0] * (len(cells) - 1)]
        elif slot.kind == "variance" and is_factor and self.std_lv:
            default = [1.0] * len(cells)
        elif slot.kind == "variance" and not is_factor and self._is_sole_indicator(address):
            return self._settings(address, cells, False)
        elif slot.kind == "covariance":
            is_free = frozenset(slot.variables) in covarying and not self._is_constant(address.level, *slot.variables)
            default = default if is_free else [0.0] * len(cells)
            if len(self.table.responses) > 1 and None in values:  # the defaults of parts are not relied on
                return self._settings(address, cells, False)
        return None if values == default and not is_labelled else self._settings(address, cells, False)

    def _has_free_loading(self, factor: str) -> bool:
        return any(self.table.cells[each][0].value is None for each in self.loadings[factor])

    def _is_sole_indicator(self, variance: Address) -> bool:
        factors = self.measures.get((variance.level, variance.slot.target), [])
        return len(factors) == 1 and len(self.loadings[factors[0]]) == 1 and self.items[variance.slot.target].normal

    def _settings(self, address: Address, cells: list[GroupCell], stays_fixed: bool) -> str:
        def by_group(words: list[str]) -> str:
            return f"{words[0]}*" if len(set(words)) == 1 else f"c({', '.join(words)})*"

        def label_text(label: str | None) -> str:
            may_cross = bool(address.term) or address.slot.kind in ("path", "product", "intercept")
            return label if label and (label in self.referenced or not may_cross) else f'"{label or ""}"'

        values = ["NA" if cell.value is None else number_text(cell.value) for cell in cells]
        labelled = [cell.label for cell in cells if cell.label]
        if stays_fixed and not self.formulas.issuperset(labelled):
            return by_group(values) + by_group([label_text(cell.label) for cell in cells])
        words = [label_text(cell.label) if cell.label else value for cell, value in zip(cells, values)]
        return "" if set(words) == {"NA"} and not stays_fixed else by_group(words)

    def _name(self, name: str) -> str:
        for effect, slope in self.table.random_slopes.items():
            if slope == name:
                return f"random({effect.slot.target}, {effect.term[0]})"
        return name

    def _summand(self, address: Address, modifier: str, span: Span) -> Summand:
        slot, term = address.slot, term_text(address.term)
        target, sources = self._name(slot.target), [self._name(name) for name in slot.sources]
        section = SECTIONS[slot.kind]
        if address in self.table.random_slopes:
            term += f" + (0 + {term} | {self.variables.roles['CLUSTER'][0]})"
        if slot.kind in ("path", "product"):
            return Summand(section, "", target, "~", modifier + term_text([*sources, *address.term]), span)
        if slot.kind == "intercept":
            constant = "0" if modifier == "0*" else f"{modifier}1"
            return Summand(section if term else MEANS, "", target, "~", modifier + term if term else constant, span)
        if not term:
            left, operator, right = {
                "loading": (sources[:1], "=~", target),
                "extra": ([target], "|", "".join(sources)),
            }.get(slot.kind, ([target], "~~", "".join(sources) or target))
            return Summand(section, "", left[0], operator, modifier + right, span)
        function = {"variance": "var", "covariance": "cor", "extra": "threshold"}.get(slot.kind, "loading")
        subject = target
        if slot.kind == "covariance" or (slot.kind == "extra" and sources != [EVERY_THRESHOLD]):
            subject = f"{target}, {sources[0].removeprefix('t') if slot.kind == 'extra' else sources[0]}"
        elif slot.kind == "loading" and len(self.measures[address.level, slot.target]) > 1:
            subject = f"{sources[0]}, {target}"
        return Summand(MODERATION, function, subject, "~", modifier + term, span)

    def _introductions(
        self, level: int, cells: dict[Address, list[GroupCell]], written: list[Summand]
    ) -> Iterator[Summand]:
        """What makes a factor or a response of a variable that no statement would."""
        spans = self.table.spans
        for factor, its_level in self.table.factors.items():
            if its_level == level and factor not in self.loadings and factor not in self.table.random_slopes.values():
                yield Summand(SECTIONS["loading"], "", factor, "=~", "0", spans[factor])
        # An intercept alone would give a variable no part at level 2.
        written = [each for each in written if each.section != MEANS or len(self.table.responses) == 1]
        named = {each.subject for each in written if each.function in ("", "var", "threshold")}
        named |= {each.text.rpartition("*")[2] for each in written if each.operator in ("=~", "~~")}
        for name in (name for name in self.table.responses[level] if name not in named):
            if Address(level, Slot("variance", name)) in cells:
                yield Summand(SECTIONS["variance"], "", name, "~~", name, spans[name])
            elif self.items[name].traits.categorical:
                yield Summand(SECTIONS["extra"], "", name, "|", "t1", spans[name])
            else:
                yield Summand(MEANS, "", name, "~", "1", spans[name])

    def _merged(self, summands: list[Summand]) -> Iterator[Line]:
        """One statement for each left side, and then one for the left sides that have the same right."""
        by_left: dict[tuple[int, str, str, str], list[Summand]] = {}
        for each in sorted(summands, key=lambda each: each.section):
            by_left.setdefault(each[:4], []).append(each)
        by_right: dict[object, list[list[Summand]]] = {}
        for (section, function, subject, operator), terms in by_left.items():
            alone = subject if operator in ("=~", "~~") or "," in subject else ""
            key = (section, function, operator, alone, tuple(each.text for each in terms))
            by_right.setdefault(key, []).append(terms)
        for statements in by_right.values():
            first = statements[0][0]
            left = " + ".join(self.shortened([terms[0].subject for terms in statements]))
            left = f"{first.function}({left})" if first.function else left
            spans = {each.text: each.span for each in statements[0]}
            words = self.shortened([each.text for each in statements[0]])
            term_spans = tuple(spans.get(word.partition("..")[0], first.span) for word in words)
            yield Line(_wrapped(f"{left} {first.operator} ", words), first.span, term_spans)


def _wrapped(head: str, words: list[str]) -> str:
    lines = [head + words[0]]
    for word in words[1:]:
        if len(lines[-1]) + len(word) > WIDTH:
            lines[-1:] = [f"{lines[-1]} +", " " * min(len(head), 20) + word]
        else:
            lines[-1] += f" + {word}"
    return "\n".join(lines)
