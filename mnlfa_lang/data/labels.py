"""Value labels, as SPSS and Stata keep them beside a column's codes."""

from collections import Counter
from collections.abc import Mapping

from mnlfa_lang.data.layout import BLANKS
from mnlfa_lang.ir.schema import level_text
from mnlfa_lang.ir.scope import spelled_level

Labels = Mapping[object, str]  # by code


def level_names(labels: Labels, numeric: bool) -> dict[str, str]:
    """A name for each labelled code, which can be taken for no other label or code."""
    spelled = {spelled_level(level_text(code), numeric): spelled_level(label, True) for code, label in labels.items()}
    spelled = {code: label for code, label in spelled.items() if label not in ("", code)}
    uses = Counter([*spelled.values(), *(level_text(code) for code in labels), *BLANKS])
    return {code: label if uses[label] == 1 else f"{label} ({code})" for code, label in spelled.items()}


def codes_labelled(labels: Labels, texts: tuple[str, ...]) -> list[str]:
    """The codes that have one of the texts as their label. A number is always a code, never a label."""
    words = {level_text(text) for text in texts if not text.lstrip("+-").replace(".", "", 1).isdigit()}
    return [level_text(code) for code, label in labels.items() if level_text(label) in words]
