"""One look for every figure: colour-blind safe, and told apart by line and marker in grey too."""

import math
from collections.abc import Mapping
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mnlfa_lang.errors import OptionError

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")  # Okabe and Ito's
LINES = ("-", "--", "-.", ":")
MARKERS = ("o", "s", "^", "D", "v")
GREY = "#888888"
MAX_PANELS = 100
PAGE_WIDTH = 7.2  # inches


def plain(text: object) -> str:
    """Users' text, which is not to be read as mathematics."""
    return str(text).replace("$", r"\$")


def series(at: int, **changes: Any) -> dict[str, Any]:
    return {"color": COLOURS[at % len(COLOURS)], "linestyle": LINES[at % len(LINES)], "linewidth": 1.5} | changes


def points(at: int, **changes: Any) -> dict[str, Any]:
    return series(at, marker=MARKERS[at % len(MARKERS)], markersize=4, linestyle="") | changes


def panels(
    count: int, columns: int | None = None, height: float | None = None, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """`height` is a row's, in inches."""
    if not 0 < count <= MAX_PANELS:
        raise OptionError(f"a figure cannot have {count} panels", f"Choose 1 to {MAX_PANELS} items or factors.")
    columns = columns or (count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4 if count <= 16 else 5)
    rows, width = math.ceil(count / columns), min(PAGE_WIDTH, 1.4 + 2.9 * columns)
    figure = Figure((width, 0.7 + rows * (height or min(2.6, 0.85 * width / columns + 0.15))), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for spare in axes[count:]:
        spare.remove()
    for each in axes[:count]:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=8)
        for axis in (each.xaxis, each.yaxis):
            axis.set_major_locator(MaxNLocator(4 if columns > 2 else 6, steps=[1, 2, 5, 10]))
    return figure, axes[:count]


def label(axes: Axes, title: object = "", x: object = "", y: object = "") -> None:
    axes.set_title(plain(title), fontsize=9)
    axes.set_xlabel(plain(x), fontsize=9)
    axes.set_ylabel(plain(y), fontsize=9)


def finish(figure: Figure, legend: Mapping[str, Artist], x: object = "", y: object = "") -> Figure:
    """A legend above, and labels shared by all panels."""
    if len(legend) > 1:
        names = [f" {plain(name)}" for name in legend]  # a leading underscore would hide an entry
        columns = max(1, min(len(legend), int(figure.get_figwidth() * 14 / (max(map(len, names)) + 7))))
        figure.legend(
            list(legend.values()), names, loc="outside upper center", ncols=columns, frameon=False, fontsize=8
        )
    if x:
        figure.supxlabel(plain(x), fontsize=9)
    if y:
        figure.supylabel(plain(y), fontsize=9)
    return figure
