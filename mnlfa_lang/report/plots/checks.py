"""Observed against implied moments across a covariate, and scores with and without DIF."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from mnlfa_lang.errors import OptionError
from mnlfa_lang.report.plots.style import COLOURS, GREY, finish, label, name_places, panels, points, series

MAX_POINTS = 1500


def plot_means(table: pd.DataFrame, covariate: str) -> Figure:
    return _observed_and_implied(table[table["other"].isna()], covariate, "Item mean")


def plot_covariances(table: pd.DataFrame, covariate: str, scales: Mapping[str, str]) -> Figure:
    """For each item, its average covariance with the other items of its scale, reverse-worded ones reversed."""
    pairs = table[table["other"].notna() & (table["item"] != table["other"])]
    if pairs.empty:
        raise OptionError(f"no covariances of items are kept by {covariate}", "They need two items, and larger groups.")
    pairs = pd.concat([pairs, pairs.rename(columns={"item": "other", "other": "item"})], ignore_index=True)
    same_scale = pairs["item"].map(scales) == pairs["other"].map(scales)
    pairs = pairs[same_scale | ~same_scale.groupby(pairs["item"]).transform("any")]
    signs = np.sign(pairs.groupby("name")["implied"].transform("mean"))
    keyed = pairs.assign(observed=pairs["observed"] * signs, implied=pairs["implied"] * signs)
    averages = keyed.groupby(["item", "value"], sort=False)[["observed", "implied"]].mean().reset_index()
    order = {name: at for at, name in enumerate(table["item"].unique())}
    averages = averages.sort_values("item", key=lambda names: names.map(order), kind="stable")
    return _observed_and_implied(averages.assign(se=np.nan), covariate, "Mean covariance within the scale")


def _observed_and_implied(table: pd.DataFrame, covariate: str, y: str) -> Figure:
    by_item, legend, values = table.groupby("item", sort=False), dict[str, Artist](), table["value"].unique()
    discrete = isinstance(values[0], str) or len(values) <= 2
    figure, axes = panels(by_item.ngroups, n_places=len(values) * discrete, sharex=True)
    for each, (item, rows) in zip(axes, by_item):
        x = rows["value"].map({value: at for at, value in enumerate(values)}) if discrete else rows["value"]
        (legend["observed"],) = each.plot(x, rows["observed"], **points(0, color="k", markersize=3))
        style = points(1, marker="_", markersize=9, markeredgewidth=1.5) if discrete else series(1, linestyle="-")
        (legend["implied"],) = each.plot(x, rows["implied"], **style, zorder=1)
        if rows["se"].notna().any():
            limits = x, rows["implied"] - 1.96 * rows["se"], rows["implied"] + 1.96 * rows["se"]
            band = each.vlines(*limits, lw=6) if discrete else each.fill_between(*limits, lw=0)
            band.set(color=style["color"], alpha=0.2, zorder=0)
            legend["where 95% should fall"] = band
        else:  # without a band, 0 shows whether a gap is large
            each.axhline(0, color=GREY, linewidth=0.5)
        if discrete:
            name_places(each, (value if isinstance(value, str) else f"{value:g}" for value in values))
        label(each, item)
    return finish(figure, legend, covariate, y)


def plot_score_shifts(shifts: Mapping[str, pd.DataFrame], lines: pd.Series) -> Figure:
    """`lines` names each person's group."""
    (figure, axes), legend = panels(len(shifts), sharey=True), dict[str, Artist]()
    shown = np.unique(np.linspace(0, len(lines) - 1, MAX_POINTS).astype(int))
    for each, (factor, scores) in zip(axes, shifts.items()):
        each.axhline(0, color=GREY, linewidth=0.8)
        for at, (line, rows) in enumerate(scores.iloc[shown].groupby(lines.iloc[shown], observed=True)):
            style = points(at) if at < len(COLOURS) else points(at, color=GREY, zorder=1)
            change = (rows["without_dif"] - rows["score"]) / scores["score"].std()
            each.plot(rows["score"], change, **style)[0].set(markersize=2.5, alpha=0.6, markeredgewidth=0)
            (legend[str(line)],) = each.plot([], [], **style)
        label(each, factor)
    return finish(figure, legend, "Score, allowing for DIF", "Change if DIF is ignored (SDs)")
