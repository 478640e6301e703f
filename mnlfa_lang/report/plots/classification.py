"""The selection ellipses, and the indices as curves over a covariate."""

import itertools
import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")  # Okabe and Ito's
LINES = ("-", "--", "-.", ":")
MODELS = {"invariant": "Under invariance", "fitted": "Fitted model"}
CURVES = {
    "proportion_selected": "Proportion selected",
    "success_ratio": "Success ratio",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "adverse_impact": "Adverse impact ratio",
}
CORNERS = {
    "A: true positive": (1, 1),
    "B: false positive": (0, 1),
    "C: true negative": (0, 0),
    "D: false negative": (1, 0),
}
RADIUS = math.sqrt(-2 * math.log(0.05))  # holds 95% of a bivariate normal distribution


def _literal(text: str) -> str:
    return text.replace("$", r"\$")


def selection_ellipses(distributions: pd.DataFrame, cuts: pd.DataFrame, by: str | None) -> "Figure":
    """Each group's score against its latent composite, with the cuts that make the quadrants."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4.6), layout="constrained")
    turn = np.linspace(0, 2 * np.pi, 241)
    for axes, (model, title) in zip(figure.subplots(1, 2, sharex=True, sharey=True), MODELS.items()):
        groups, lines = distributions[distributions["model"] == model], []
        for group, colour, style in zip(groups.itertuples(), itertools.cycle(COLOURS), itertools.cycle(LINES)):
            x = group.latent_mean + RADIUS * group.latent_sd * np.cos(turn)
            y = group.score_mean + RADIUS * group.score_sd * np.cos(turn + np.arccos(np.clip(group.correlation, -1, 1)))
            lines += axes.plot(x, y, color=colour, linestyle=style)
            axes.plot(group.latent_mean, group.score_mean, "o", color=colour, markersize=4)
        axes.axvline(cuts["latent_cut"][model], color="0.35", linewidth=0.8)
        axes.axhline(cuts["cut"][model], color="0.35", linewidth=0.8)
        for label, (right, top) in CORNERS.items():
            place = {"ha": "right" if right else "left", "va": "top" if top else "bottom"}
            axes.text(0.02 + 0.96 * right, 0.02 + 0.96 * top, label, transform=axes.transAxes, size="small", **place)
        axes.margins(0.12)
        axes.set(title=title, xlabel="Weighted sum of the factors")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("Weighted sum of the items")
    labels = [_literal(f"{by} = {name}" if by else name) for name in groups["name"]]
    figure.legend(lines, labels, loc="outside lower center", ncols=5, frameon=False, title="95% ellipses")
    return figure


def accuracy_curves(estimates: pd.DataFrame, by: str, reference: str, level: float | None) -> "Figure":
    """From rows with a model, an index, the covariate's value, and the estimate with its limits."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9.5, 5.8), layout="constrained")
    *panels, key = figure.subplots(2, 3).flat
    for axes, (index, title) in zip(panels, CURVES.items()):
        lines = []
        for model, colour, style in zip(reversed(MODELS), COLOURS, LINES):
            curve = estimates[(estimates["model"] == model) & (estimates["index"] == index)]
            lines += axes.plot(curve["value"], curve["est"], color=colour, linestyle=style, marker=".", markersize=4)
            axes.fill_between(curve["value"], curve["lower"], curve["upper"], color=colour, alpha=0.18, linewidth=0)
        axes.set(xlabel=_literal(by), ylabel=title)
        axes.ticklabel_format(useOffset=False)
        axes.spines[["top", "right"]].set_visible(False)
    low, high = panels[-1].get_ylim()
    panels[-1].set_ylim(min(low, 0.95), max(high, 1.05))
    notes = [
        f"Adverse impact is against\n{by} = {reference}",
        *([f"Bands: pointwise {100 * level:g}%"] if level else []),
    ]
    key.legend(lines, list(reversed(MODELS.values())), loc="center", frameon=False)
    key.text(0.5, 0.35, _literal("\n".join(notes)), ha="center", va="top", size="small", transform=key.transAxes)
    key.set_axis_off()
    return figure
