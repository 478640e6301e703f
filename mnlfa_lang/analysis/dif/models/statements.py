"""The statements that add chosen effects to the user's model."""

from collections.abc import Collection

from mnlfa_lang.analysis.dif.candidates import Candidates, Effect
from mnlfa_lang.inference.tables import left_side
from mnlfa_lang.ir.graph import adjacency
from mnlfa_lang.ir.model import Slot
from mnlfa_lang.syntax.formatter import quote

PER_STATEMENT = 6
TITLES = {
    "impact": "Impact: the factors' means and variances",
    "correlation": "The factors' correlations",
    "residual": "Residual variances",
    "uniform": "Intercept DIF",
    "nonuniform": "Loading DIF",
}


def statements(candidates: Candidates, free: Collection[str]) -> dict[str, list[str]]:
    """By section, the statements that add these effects to the user's model. Those of time need none."""
    added = [each for each in candidates.effects if each.name in free and not (each.declared or each.term.is_time)]
    sections = {}
    for role, title in TITLES.items():
        columns = adjacency(((each.slot, each.term.text), each) for each in added if each.role == role)
        rights: dict[str, list[str]] = {}
        for (slot, _), effects in columns.items():
            left, right = _statement(slot, effects, slot in candidates.tied)
            for each in map(left_side, candidates.every_copy(slot)) if slot in candidates.tied else [left]:
                rights.setdefault(each, []).append(right)
        lefts = adjacency((" + ".join(terms), left) for left, terms in rights.items())
        sections[title] = [
            f"{' + '.join(names[at : at + PER_STATEMENT])} ~ {right}"
            for right, names in lefts.items()
            for at in range(0, len(names), PER_STATEMENT)
        ]
    return sections


def _statement(slot: Slot, effects: list[Effect], tied: bool) -> tuple[str, str]:
    term, columns = effects[0].term, list(dict.fromkeys(effect.column for effect in effects))
    if term.latent:
        return quote(slot.target), ":".join(map(quote, slot.sources))
    if tied:  # one label holds for every group, or copy
        labels = (slot.parameter_name(column).replace('"', "") for column in columns)
        return left_side(slot), " + ".join(f'"{label}"*{column}' for label, column in zip(labels, columns))
    written = [term.text] if len(columns) == len(term.columns) and not any(map(term.is_reference, columns)) else columns
    if slot.kind == "path":
        return quote(slot.target), " + ".join(f"{quote(slot.sources[0])}:{each}" for each in written)
    return left_side(slot), " + ".join(written)
