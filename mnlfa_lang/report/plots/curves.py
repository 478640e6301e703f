"""Figures of what a fit implies. Each takes a long table with a `line` column that names each curve."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from mnlfa_lang.report.plots.style import finish, label, panels, plain, points, series

QUANTITIES = {"mean": "Mean", "sd": "SD", "cor": "Correlation"}


def plot_factors(table: pd.DataFrame, x: str, discrete: bool, n_factors: int) -> Figure:
    """The covariate's values are in `x`. Each factor's mean stands above its SD."""
    by_name, legend = table.groupby("name", sort=False), dict[str, Artist]()
    figure, axes = panels(by_name.ngroups, columns=2 if n_factors <= 2 else min(n_factors, 5))
    for each, (name, rows) in zip(axes, by_name):
        lines = rows.groupby("line", sort=False)
        for at, (line, curve) in enumerate(lines):
            if discrete:
                places = np.arange(len(curve)) + 0.3 * (at - (lines.ngroups - 1) / 2) / lines.ngroups
                each.vlines(places, curve["lower"], curve["upper"], color=points(at)["color"], linewidth=1.2)
                (legend[line],) = each.plot(places, curve["est"], **points(at))
                each.set_xticks(range(len(curve)), map(plain, curve["x"]), rotation=45 * (len(curve) > 4))
                each.set_xlim(-0.5, len(curve) - 0.5)
            else:
                each.fill_between(
                    curve["x"], curve["lower"], curve["upper"], color=series(at)["color"], alpha=0.15, lw=0
                )
                (legend[line],) = each.plot(curve["x"], curve["est"], **series(at))
        quantity, _, factors = name.removesuffix(")").partition("(")
        label(each, factors.replace(",", " with "), y=QUANTITIES[quantity])
    return finish(figure, legend, x)


def plot_curves(table: pd.DataFrame, column: str, y: str) -> Figure:
    """A panel for each name, along the factor in `factor`."""
    by_name, legend = table.groupby("name", sort=False), dict[str, Artist]()
    figure, axes = panels(by_name.ngroups)
    for each, (name, rows) in zip(axes, by_name):
        for at, (line, curve) in enumerate(rows.groupby("line", sort=False)):
            (legend[line],) = each.plot(curve["value"], curve[column], **series(at))
        factor = rows["factor"].iloc[0]
        label(each, "" if name == factor else name, factor)
        if column == "information":
            each.set_ylim(0, 1.08 * rows[column].max())
    return finish(figure, legend, y=y)
