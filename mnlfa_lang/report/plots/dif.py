"""DIF effect sizes, and the penalty path."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from mnlfa_lang.errors import OptionError
from mnlfa_lang.report.plots.style import GREY, finish, label, panels, plain, points, series

MAX_NAMED = 14


def plot_effect_sizes(effects: pd.DataFrame, flagged: Collection[str] = ()) -> Figure:
    """Flagged items have an asterisk, and totals stand below a line."""
    if effects.empty:
        raise OptionError("there is no DIF to plot", "Use `dif` or `search` to look for some.")
    names = list(effects.sort_values("kind", key=lambda kinds: kinds != "item", kind="stable")["name"].unique())
    n_items, by_contrast = effects["name"][effects["kind"] == "item"].nunique(), effects.groupby("contrast", sort=False)
    height = 0.5 + len(names) * min(max(0.23, 0.06 * by_contrast.ngroups), 1.5)
    (figure, axes), legend = panels(2, height=height, sharey=True), dict[str, Artist]()
    for each, column, title in zip(axes, ("signed", "d_macs"), ("Difference in expected score", "d MACS (in SDs)")):
        each.axvline(0, color=GREY, linewidth=0.8)
        each.axhline(n_items - 0.5, color=GREY, linewidth=0.8, linestyle=":")
        for at, (contrast, rows) in enumerate(by_contrast):
            y = rows["name"].map(names.index) + 0.6 * (at - (by_contrast.ngroups - 1) / 2) / by_contrast.ngroups
            each.hlines(y, 0, rows[column], color=points(at)["color"], linewidth=0.8)
            (legend[contrast],) = each.plot(rows[column], y, **points(at))
        label(each, next(iter(legend)) if len(legend) == 1 else "", title)
    axes[0].set_yticks(range(len(names)), [plain(name, 30) + " *" * (name in flagged) for name in names])
    axes[0].set_ylim(len(names) - 0.5, -0.5)
    return finish(figure, legend)


def plot_path(path: pd.DataFrame, effects: pd.DataFrame) -> Figure:
    """The chosen effects are coloured and named."""
    (figure, (above, below)), legend = panels(2, columns=1, height=2.2, sharex=True), dict[str, Artist]()
    figure.set_figwidth(6)
    best = int(np.argmax(path["chosen"]))
    chosen = effects.iloc[best].abs().loc[lambda sizes: sizes > 0].nlargest(MAX_NAMED).index
    for name in effects.columns.difference(chosen):
        above.plot(path["strength"], effects[name], color="#BBBBBB", linewidth=0.7)
    for at, name in enumerate(chosen):
        (legend[name],) = above.plot(path["strength"], effects[name], **series(at))
    below.plot(path["strength"], path["bic"], color="k", linewidth=1.5)
    for each in (above, below):
        legend["lowest BIC"] = each.axvline(path["strength"].iloc[best], color=GREY, linewidth=0.8)
    below.set_xscale("log")
    below.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    below.xaxis.set_major_formatter("{x:g}")
    below.xaxis.set_minor_formatter("")
    below.invert_xaxis()
    label(above, y="Standardised effect")
    label(below, x="Penalty strength", y="BIC")
    return finish(figure, legend)
