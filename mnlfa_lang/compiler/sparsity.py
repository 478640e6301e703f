"""Which shared variables carry the correlations of categorical items' residuals (see `kernels/copula.py`)."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from mnlfa_lang.ir.graph import components

Pair = tuple[str, str]


class Pattern(NamedTuple):
    """Which entries of L can differ from 0, among variables that are linked by correlations.

    Each item has a variable s of its own name, on which only itself and later items load.
    """

    items: list[str]
    others: list[str]  # factors and normal items
    loadings: list[Pair]  # (item, s)
    correlations: list[Pair]  # (other, s)


def patterns(items: Sequence[str], others: Sequence[str], pairs: Sequence[Pair]) -> list[Pattern]:
    """By eliminating the items in turn, as Cholesky's method does."""
    found = []
    for block in components([*items, *others], pairs):
        own, rest = [name for name in items if name in block], [name for name in others if name in block]
        if not own or len(block) == 1:
            continue
        linked = {frozenset(pair) for pair in pairs}
        pattern = Pattern(own, rest, [], [])
        for at, name in enumerate(own):
            later = [other for other in (*own[at + 1 :], *rest) if {name, other} in linked]
            linked.update(map(frozenset, itertools.combinations(later, 2)))
            if later:  # otherwise its s would be shared with nothing, and joins D
                pattern.loadings.extend((item, name) for item in (name, *later) if item in own)
                pattern.correlations.extend((other, name) for other in later if other in rest)
        found.append(pattern)
    return found
