"""What each anchor would imply, each item's DIF by level, and the levels' means."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mnlfa_lang.errors import OptionError
from mnlfa_lang.report.plots.style import COLOURS, GREY, finish, label, name_places, panels, plain, points

MOST_EFFECTS = 12
ROW = 0.17  # inches


def _intervals(axes: Axes, rows: pd.DataFrame, y: "np.ndarray | pd.Series[int]", style: int = 0) -> Artist:
    axes.hlines(y, rows["lower"], rows["upper"], color=COLOURS[style], linewidth=0.9)
    return axes.plot(rows["est"], y, **points(style))[0]


def _name_rows(axes: Axes, names: "list[str] | pd.Index[str]") -> None:
    axes.set_yticks(range(len(names)), [plain(name, 30) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)


def plot_anchors(implied: pd.DataFrame, impact: pd.DataFrame, rivals: pd.DataFrame, contrasts: pd.DataFrame) -> Figure:
    """Items that agree could be the anchors. Two clusters of them are two rival answers."""
    if implied.empty:
        raise OptionError("no anchors were weighed", 'Use `dif` with anchors="auto" and an observed covariate.')
    flagged = contrasts[contrasts["flagged"]]
    names = list(dict.fromkeys([*rivals["name"], *implied["name"]]))
    telling = {*rivals["name"], *(name for name in names if name.partition("~")[2] in set(flagged["contrast"]))}
    shown = f" ({MOST_EFFECTS} of {len(names)} effects)" * (len(names) > MOST_EFFECTS)
    names = sorted(names, key=lambda name: bool(shown) and name not in telling)[:MOST_EFFECTS]
    height = 0.6 + ROW * implied.groupby("name").size().max()
    (figure, axes), legend = panels(len(names), height=height), dict[str, Artist]()
    for each, name in zip(axes, names):
        rows, overall = implied[implied["name"] == name].sort_values("est"), impact[impact["name"] == name].iloc[-1]
        legend["95% interval over all sets"] = each.axvspan(overall["lower"], overall["upper"], color="#E6E6E6")
        for estimate in rivals["est"][rivals["name"] == name]:
            legend["rival answer"] = each.axvline(estimate, color="k", linewidth=0.8, linestyle="--")
        column = name.partition("~")[2]
        has_dif = rows["anchor"].isin(flagged["name"][flagged["contrast"] == column]).to_numpy()
        for style, (title, which) in enumerate({"not flagged": ~has_dif, "flagged": has_dif}.items()):
            if which.any():
                legend[title] = _intervals(each, rows[which], np.flatnonzero(which), style)
        _name_rows(each, list(rows["anchor"]))
        label(each, name)
    return finish(figure, legend, f"Impact with this item as the only anchor{shown}")


def plot_contrasts(contrasts: pd.DataFrame) -> Figure:
    if contrasts["p"].isna().all():
        raise OptionError("no contrast was tested", "Use `dif` with anchors other than others.")
    items, columns = (list(contrasts[name].unique()) for name in ("name", "contrast"))
    figure, axes = panels(2, columns=1 + (len(items) <= 15), height=1.0 + ROW * len(columns))
    figure.set_figwidth(7.2)
    limit = max(contrasts[["intercept", "loading"]].abs().quantile(0.99).max(), 0.5)
    flagged = contrasts[contrasts["flagged"]]
    for each, kind in zip(axes, ("intercept", "loading")):
        grid = contrasts.pivot(index="contrast", columns="name", values=kind).loc[columns, items]
        image = each.imshow(grid, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="none")
        each.set_facecolor("#CCCCCC")  # not tested
        each.plot(
            flagged["name"].map(items.index),
            flagged["contrast"].map(columns.index),
            "k*",
            markersize=8,
            mec="w",
            mew=0.3,
        )
        name_places(each, items)
        _name_rows(each, columns)
        label(each, f"{kind.capitalize()} DIF")
    figure.colorbar(image, ax=axes, aspect=30).ax.tick_params(labelsize=8)
    return finish(figure, {}, "Stars mark the flagged cells, and grey ones have no test")


def plot_levels(levels: pd.DataFrame) -> Figure:
    if levels.empty:
        raise OptionError("no covariate has three or more levels", "Read the effects from `impact`.")
    groups = levels.groupby(levels["name"].str.replace(r"\[.*", "", regex=True), sort=False)
    figure, axes = panels(groups.ngroups, height=0.6 + ROW * groups.size().max())
    for each, (title, rows) in zip(axes, groups):
        rows = rows.sort_values("est", ascending=False)
        each.axvline(0, color=GREY, linewidth=0.8)
        _intervals(each, rows, np.arange(len(rows)))
        _name_rows(each, [name.removeprefix(str(title)).strip("[]") for name in rows["name"]])
        label(each, title)
    return finish(figure, {}, "Factor mean against the average person")
