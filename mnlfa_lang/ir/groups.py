"""Drafts to rows: one for each group, with its modifiers applied and `@equal` turned into ties."""

import re
from dataclasses import dataclass, field

from mnlfa_lang.errors import ModelError, OptionError, Span, suggest
from mnlfa_lang.ir.model import Slot
from mnlfa_lang.ir.statements import Draft, Statements, bound_parameters
from mnlfa_lang.syntax.tree import Word

JOINTS = ("=", "~", "|", ":")


@dataclass
class Row:
    """A parameter before its ties are resolved. Rows that have a tie in common are equal."""

    name: str
    draft: Draft | None = None
    group: str | None = None
    span: Span | None = None
    default: float | None = None
    settings: dict[str, float | None] = field(default_factory=dict)  # value (None if freed), start, lower, upper
    labels: list[str] = field(default_factory=list)
    equals: list[tuple[str, Span]] = field(default_factory=list)
    ties: list[object] = field(default_factory=list)


def expand_groups(statements: Statements, groups: tuple[str | None, ...]) -> list[Row]:
    drafts = list(statements.drafts.values())
    bound_parameters(len(drafts) * len(groups), statements.scope.declared.span("group"))
    equal = set(statements.scope.options.equal)
    exempt = _partial(statements) if equal else set()
    has_thresholds = any(item.traits.categorical for item in statements.items.values())
    frees_means = "means" not in equal and ("intercepts" in equal or ("thresholds" in equal and has_thresholds))
    frees_variances = "lv.variances" not in equal and "loadings" in equal
    rows = []
    for position, group in enumerate(groups):
        for draft in (each.by_group[position] if each.by_group else each for each in drafts):
            name = draft.name if group is None else f"{draft.name}[{group}]"
            row = Row(name, draft, group, draft.span, draft.default)
            _apply_modifiers(row, draft, position, len(groups))
            keywords = _keywords(draft, statements) if equal and not draft.absent else set()
            if keywords & equal and draft.name not in exempt and not row.labels:
                row.ties.append((draft.slot, draft.term))
            freed = ("means" in keywords and frees_means) or ("lv.variances" in keywords and frees_variances)
            if position and freed and not draft.written:
                row.default = None
            rows.append(row)
    return rows


def _apply_modifiers(row: Row, draft: Draft, position: int, n_groups: int) -> None:
    for modifier in draft.modifiers:
        if len(modifier.settings) not in (1, n_groups):
            remedy = "Give one value, or one for each group." if row.group else "Give one value, or add `@group`."
            cause = f"this has {len(modifier.settings)} values for {n_groups} group{'s' * (n_groups > 1)}"
            raise ModelError(cause, remedy, modifier.span)
        match modifier.settings[position % len(modifier.settings)]:
            case ("label", str(label)):
                row.labels += [label] * (label not in row.labels)
            case ("equal", str(name)):
                row.equals.append((name, modifier.span))
            case (kind, float() | None as value):
                kind = "value" if kind == "free" else kind
                if row.settings.setdefault(kind, value) != value:
                    raise ModelError(f"{row.name} is given two different values", "Keep one of them.", modifier.span)


def _keywords(draft: Draft, statements: Statements) -> set[str]:
    """The words of `@equal` that cover a coefficient."""
    slot = draft.slot
    latent = slot.target in statements.scope.factors
    match slot.kind:
        case "loading":
            return {"loadings"}
        case "intercept" if not draft.term:
            return {"means" if latent else "intercepts"}
        case "variance":
            return {"lv.variances" if latent else "residuals"}
        case "covariance":
            return {"lv.covariances" if latent else "residual.covariances"}
        case "extra" if re.fullmatch(r"t\d+", slot.sources[0]):
            return {"thresholds", "intercepts"}
        case "extra":
            return {"loadings" if statements.items[slot.target].traits.categorical else "residuals"}
    return {"regressions"}


def other_spellings(slot: Slot, term: str) -> list[str]:
    if slot.kind == "covariance":
        return [Slot("covariance", slot.sources[0], (slot.target,)).parameter_name(term)]
    return []


def _partial(statements: Statements) -> set[str]:
    """The names in `@partial`, which may be written with spaces. `y~1` stands for a categorical item's thresholds."""
    names: dict[str, set[str]] = {}
    for draft in statements.drafts.values():
        shorthand = [f"{draft.slot.target}~1"] * ("thresholds" in _keywords(draft, statements) and not draft.term)
        for spelling in (draft.name, *other_spellings(draft.slot, draft.term), *shorthand):
            names.setdefault(spelling.replace(" ", ""), set()).add(draft.name)
    entries = _rejoined(statements.scope.declared.words("partial"))
    for text, span in entries:
        if text not in names:
            raise OptionError(f"partial names {text}, which is no parameter", suggest(text, names, "parameters"), span)
    return {name for text, _ in entries for name in names[text]}


def _rejoined(words: list[Word]) -> list[tuple[str, Span | None]]:
    """Parameter names from an option's words, which spaces and commas have split: `f =~ y`, `loading(f, y)~age`."""
    entries: list[tuple[str, Span | None]] = []
    for word in words:
        text, last = word.text.replace(" ", ""), entries[-1][0] if entries else ""
        if last.count("(") > last.count(")"):
            entries[-1] = (f"{last},{text}", entries[-1][1])
        elif last and (last.endswith(JOINTS) or text.startswith(JOINTS)):
            entries[-1] = (last + text, entries[-1][1])
        else:
            entries.append((text, word.span))
    return entries
