"""The selection ellipses, and the indices as curves over a covariate."""

import math

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from mnlfa_lang.report.plots.style import GREY, finish, label, panels, plain, points, series

MODELS = {"invariant": "Under invariance", "fitted": "Fitted model"}
CURVES = {
    "proportion_selected": "Proportion selected",
    "success_ratio": "Success ratio",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "adverse_impact": "Adverse impact ratio",
}
CORNERS = {
    "A: true\npositive": (1, 1),
    "B: false\npositive": (0, 1),
    "C: true\nnegative": (0, 0),
    "D: false\nnegative": (1, 0),
}
RADIUS = math.sqrt(-2 * math.log(0.05))  # holds 95% of a bivariate normal distribution


def selection_ellipses(distributions: pd.DataFrame, cuts: pd.DataFrame, covariate: str | None) -> Figure:
    """Each group's score against its latent composite, with the cuts that make the quadrants."""
    figure, both = panels(2, height=3.2, sharex=True, sharey=True)
    legend: dict[str, Artist] = {}
    turn = np.linspace(0, 2 * np.pi, 241)
    for axes, (model, title) in zip(both, MODELS.items()):
        for at, group in enumerate(distributions[distributions["model"] == model].itertuples()):
            x = group.latent_mean + RADIUS * group.latent_sd * np.cos(turn)
            y = group.score_mean + RADIUS * group.score_sd * np.cos(turn + np.arccos(np.clip(group.correlation, -1, 1)))
            legend[f"{covariate} = {group.name}"] = axes.plot(x, y, **series(at))[0]
            axes.plot(group.latent_mean, group.score_mean, **points(at))
        axes.axvline(cuts["latent_cut"][model], color=GREY, linewidth=0.8)
        axes.axhline(cuts["cut"][model], color=GREY, linewidth=0.8)
        for text, (right, top) in CORNERS.items():
            ha, va = "right" if right else "left", "top" if top else "bottom"
            axes.text(0.02 + 0.96 * right, 0.02 + 0.96 * top, text, transform=axes.transAxes, size=7, ha=ha, va=va)
        axes.margins(0.12, 0.18)
        label(axes, title)
    return finish(figure, legend, "Weighted sum of the factors (95% ellipses)", "Weighted sum of the items")


def accuracy_curves(estimates: pd.DataFrame, covariate: str, reference: str, level: float | None) -> Figure:
    """From rows with a model, an index, the covariate's value, and the estimate with its limits."""
    figure, all_axes = panels(len(CURVES) + 1)
    legend: dict[str, Artist] = {}
    for axes, (index, title) in zip(all_axes, CURVES.items()):
        for at, (model, name) in enumerate(reversed(MODELS.items())):
            curve = estimates[(estimates["model"] == model) & (estimates["index"] == index)]
            style = series(at, marker="o" if len(curve) < 5 else "", markersize=3)
            legend[name] = axes.plot(curve["value"], curve["est"], **style)[0]
            axes.fill_between(curve["value"], curve["lower"], curve["upper"], color=style["color"], alpha=0.18, lw=0)
        label(axes, title, covariate)
        axes.ticklabel_format(useOffset=False)
        axes.locator_params("y", nbins=7)
    impact, key = all_axes[-2:]
    low, high = impact.get_ylim()
    impact.set_ylim(min(low, 0.95), max(high, 1.05))
    bands = f"\n\nBands: pointwise {100 * level:g}%" if level else ""
    key.text(
        0.5,
        0.5,
        plain(f"Adverse impact is against\n{covariate} = {reference}{bands}"),
        ha="center",
        va="center",
        size=8,
    )
    key.set_axis_off()
    return finish(figure, legend)
