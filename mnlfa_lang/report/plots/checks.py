"""Observed against implied moments across a covariate, and scores with and without DIF."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from mnlfa_lang.report.plots.style import GREY, finish, label, panels, plain, points, series

MAX_POINTS = 1500


def plot_means(table: pd.DataFrame, by: str) -> Figure:
    return _observed_and_implied(table[table["other"].isna()], by, "Item mean")


def plot_covariances(table: pd.DataFrame, by: str, scales: Mapping[str, str]) -> Figure:
    """For each item, its average covariance with the other items of its scale, reverse-worded ones reversed."""
    pairs = table[table["other"].notna() & (table["item"] != table["other"])]
    pairs = pd.concat([pairs, pairs.rename(columns={"item": "other", "other": "item"})], ignore_index=True)
    same_scale = pairs["item"].map(scales) == pairs["other"].map(scales)
    pairs = pairs[same_scale | ~same_scale.groupby(pairs["item"]).transform("any")]
    signs = np.sign(pairs.groupby("name")["implied"].transform("mean"))
    keyed = pairs.assign(observed=pairs["observed"] * signs, implied=pairs["implied"] * signs)
    averages = keyed.groupby(["item", "value"], sort=False)[["observed", "implied"]].mean().reset_index()
    order = {name: at for at, name in enumerate(table["item"].unique())}
    averages = averages.sort_values("item", key=lambda names: names.map(order), kind="stable")
    return _observed_and_implied(averages.assign(se=np.nan), by, "Mean covariance with the scale's other items")


def _observed_and_implied(table: pd.DataFrame, by: str, y: str) -> Figure:
    by_item, legend, values = table.groupby("item", sort=False), dict[str, Artist](), table["value"].unique()
    discrete = isinstance(values[0], str) or len(values) <= 2
    figure, axes = panels(by_item.ngroups)
    for each, (item, rows) in zip(axes, by_item):
        x = rows["value"].map({value: at for at, value in enumerate(values)}) if discrete else rows["value"]
        each.vlines(x, rows["observed"] - 1.96 * rows["se"], rows["observed"] + 1.96 * rows["se"], color="k", lw=0.8)
        observed = "observed, with 95% interval" if rows["se"].notna().any() else "observed"
        (legend[observed],) = each.plot(x, rows["observed"], **points(0, color="k", markersize=3))
        style = points(1, marker="_", markersize=14, markeredgewidth=1.5) if discrete else series(1, linestyle="-")
        (legend["implied"],) = each.plot(x, rows["implied"], **style, zorder=1)
        if discrete:
            texts = [plain(value if isinstance(value, str) else f"{value:g}") for value in values]
            each.set_xticks(range(len(values)), texts, rotation=45 * (sum(map(len, texts)) > 14))
            each.set_xlim(-0.5, len(values) - 0.5)
        label(each, item)
    return finish(figure, legend, by, y)


def plot_score_shifts(shifts: Mapping[str, pd.DataFrame], lines: pd.Series) -> Figure:
    """`lines` names each person's group."""
    (figure, axes), legend = panels(len(shifts)), dict[str, Artist]()
    shown = np.unique(np.linspace(0, len(lines) - 1, MAX_POINTS).astype(int))
    for each, (factor, scores) in zip(axes, shifts.items()):
        each.axhline(0, color=GREY, linewidth=0.8)
        for at, (line, rows) in enumerate(scores.iloc[shown].groupby(lines.iloc[shown], observed=True)):
            style = points(at, markersize=2.5, alpha=0.6, markeredgewidth=0, rasterized=True)
            each.plot(rows["score"], rows["ignoring"] - rows["score"], **style)
            (legend[str(line)],) = each.plot([], [], **points(at))
        label(each, factor)
    return finish(figure, legend, "Score, allowing for DIF", "Change when DIF is ignored")
