"""Items' cumulative scores along a covariate."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from mnlfa_lang.errors import OptionError, suggest
from mnlfa_lang.report.plots.style import GREY, finish, label, name_places, panels, series

USUAL_PANELS = 20


def plot_cumulative_scores(
    process: pd.DataFrame, tests: pd.DataFrame, covariate: str, items: Sequence[str] | None
) -> Figure:
    """Flagged items have an asterisk, and the interval of their largest change is shaded."""
    tested = tests.dropna(subset="p")
    if tested.empty:
        raise OptionError(f"no item could be tested along {covariate}", "See the notes beside the items.")
    usual = tested["name"][tested["p"].rank(method="first") <= USUAL_PANELS]
    names = list(usual) if items is None else [items] if isinstance(items, str) else list(items)
    if unknown := [str(name) for name in names if name not in tested.index]:
        raise OptionError(f"{unknown[0]} is not a tested item", suggest(unknown[0], tested["name"], "items"))
    values = list(process["value"].unique())
    worded = isinstance(values[0], str)
    place = values.index if worded else float
    (figure, axes), legend = panels(len(names), sharex=True, sharey=True), dict[str, Artist]()
    for each, name in zip(axes, names):
        each.axhline(0, color=GREY, linewidth=0.5)
        test, by_parameter = tests.loc[name], process[process["name"] == name].groupby("parameter", sort=False)
        for _, rows in by_parameter:
            kind, x, limit = rows["kind"].iloc[0], rows["value"].map(place), 1.96 * rows["se"]
            style = series(kind == "loading")
            (legend[kind],) = each.plot(x, rows["cumulative"], **style)
            band = each.fill_between(x, -limit, limit, color=style["color"], alpha=0.1, lw=0)
            legend.setdefault("where 95% should fall", band)
        if test["flagged"]:
            ends = [place(test["from"]), place(test["to"])]
            legend["largest change"] = each.axvspan(ends[0], ends[1], color=GREY, alpha=0.25, zorder=0)
        if worded:
            name_places(each, values)
        label(each, name + " *" * bool(test["flagged"]))
    return finish(figure, legend, covariate, "Cumulative score")
