"""What goes into a fit's report."""

import os
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from mnlfa_lang.analysis.dif.score_shifts import dif_rows
from mnlfa_lang.analysis.scoring.precision import main_factors
from mnlfa_lang.errors import MnlfaError, OptionError
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.options import Options
from mnlfa_lang.output import check_output, write_text
from mnlfa_lang.progress import progress
from mnlfa_lang.report.checks import overall_lines, worst_residuals
from mnlfa_lang.report.dif import EFFECT_SIZES, dif_overview, shown_items
from mnlfa_lang.report.effects import effect_tables, legend
from mnlfa_lang.report.page import Block, render_page
from mnlfa_lang.report.plots.checks import plot_covariances, plot_means
from mnlfa_lang.report.summary import overview
from mnlfa_lang.results.dif import Dif
from mnlfa_lang.results.fit import Fit
from mnlfa_lang.results.plotting import Plots
from mnlfa_lang.results.record import without_folders

MAX_COVARIATES = 4  # that get figures of their own
Section = Callable[[Fit, Plots], Iterator[Block]]


def report(fit: Fit, path: str | os.PathLike[str] | None, dif: Dif | None) -> str:
    if not isinstance(dif, Dif | None):
        raise OptionError(f"`dif` cannot be a {type(dif).__name__}", "Pass what `mnlfa.dif` returned.")
    if path is not None:
        check_output(path, fit._inputs)
    plots, sections = Plots(fit), {"Model": list(_model(fit.model))}
    with progress("Report", len(SECTIONS)) as advance:
        for title, section in SECTIONS.items():
            sections[title] = (
                _as_far_as_possible(section(fit, plots)) if fit.trustworthy or section is _estimates else []
            )
            advance(title)
    if dif:
        sections["DIF"] = _as_far_as_possible(_dif_tests(dif)) + sections["DIF"]
    name = Path(fit.model.source.path).stem if fit.model.source.path else ", ".join(fit.model.factors)
    head = overview(fit._solution, fit._record.counts, fit.indices)
    page = render_page(f"MNLFA report: {name}", head, [*fit.diagnoses, *(dif.diagnoses if dif else ())], sections)
    if path is not None:
        write_text(path, page, fit._inputs)
    return page


def _as_far_as_possible(section: Iterator[Block]) -> list[Block]:
    blocks = []
    try:
        for block in section:
            blocks.append(block)
    except MnlfaError as error:
        blocks.append(Block(f"Not shown: {error.cause}."))
    return blocks


def _model(model: Model) -> Iterator[Block]:
    yield Block("", code=without_folders(model.source).text.strip())
    # Keywords and flags leave no trace in that text.
    used = {name: value for name, value in asdict(model.options).items() if value != getattr(Options, name)}
    if shown := [f"{name} = {_spelled(value)}" for name, value in used.items() if name != "data"]:
        yield Block(f"Options in force: {'; '.join(shown)}.")


def _spelled(value: object) -> str:
    return " ".join(map(_spelled, value)) if isinstance(value, tuple) else str(value)


def _estimates(fit: Fit, plots: Plots) -> Iterator[Block]:
    for title, table in effect_tables(fit.model, fit.parameters).items():
        yield Block(title, table)
    yield Block(legend(fit.model, fit.parameters))
    yield Block("Every parameter, with its 95% interval", fit.parameters.drop(columns="free"), folded=True)


def _factors(fit: Fit, plots: Plots) -> Iterator[Block]:
    names = plots._covariates() if fit.model.factors else []
    continuous = [name for name in names if not fit._population.is_discrete(name)]
    # Beside a continuous covariate, the first with few levels has the lines and needs no figure of its own.
    on_lines = plots._banded()[:1] if continuous else []
    for name in [*continuous, *(name for name in names if name not in continuous + on_lines)][:MAX_COVARIATES]:
        caption = f"The factors by {name}, with 95% intervals. Other covariates are at their reference level or mean."
        yield Block(caption, figure=plots.factors(name))


def _dif_tests(dif: Dif) -> Iterator[Block]:
    head = dif_overview(dif.items, dif.anchors, dif.settings, dif.n_obs, dif.dropped)
    yield Block(" ".join(f"{title}: {line}." for title, (line,) in head.items()), shown_items(dif.items, dif.effects))
    yield Block("The size of each tested item's DIF; * marks those flagged.", figure=dif.plot())


def _dif(fit: Fit, plots: Plots) -> Iterator[Block]:
    if not (rows := dif_rows(fit.model)):
        yield Block("The model has no DIF: it takes every item to work alike for everyone.")
        return
    effects, tests = fit.effect_sizes(), []
    for item in fit.model.items:
        names = [
            row.name for row in rows if row.term and row.free is not None and row.slot and row.slot.target == item.name
        ]
        if names and fit.parameters.loc[names, "se"].notna().all():
            test = fit.wald(names)
            tests.append((item.name, test.chisq, test.df, test.p))
    if tests:
        yield Block(
            "Wald tests of all the effects on each item", pd.DataFrame(tests, columns=["name", "chisq", "df", "p"])
        )
    yield Block(f"The size of the model's DIF. {EFFECT_SIZES}", effects.drop(columns="kind"))
    yield Block("Effect sizes, with totals below the dotted line", figure=plots.effect_sizes())
    for at, name in enumerate(plots._with_dif()[:MAX_COVARIATES]):
        yield Block(f"Item curves by {name}", figure=plots.items(name), folded=at > 1)


def _scores(fit: Fit, plots: Plots) -> Iterator[Block]:
    if not fit.model.factors:
        return
    at = plots._at_lines(None, {})
    table = fit.reliability(at)
    table = table.filter(["name"]).assign(people=plots._lines(table, at), reliability=table["reliability"])
    yield Block("Marginal reliability", table if table["people"].any() else table.drop(columns="people"))
    yield Block("Test information", figure=plots.information())
    if not plots._with_dif():
        return
    people = "simulated people" if fit._table is None or fit._record.counts.from_moments else "the fitted people"
    caption = (
        f"How far the scores of {people} move, in SDs of the scores, when the model is refitted without its DIF. "
        "Both sets of scores have the same mean and SD."
    )
    yield Block(caption, plots._shift_sizes())
    yield Block("Each person's change", figure=plots.score_shifts())


def _overall_fit(fit: Fit) -> Iterator[Block]:
    try:
        found = fit.overall_fit()
    except MnlfaError as error:
        yield Block(f"There is no overall test: {error.cause}.")
        return
    yield Block(f"Overall fit: {'; '.join(overall_lines(found.indices, found.adjusted))}.")
    for title, table in worst_residuals(found.items, found.pairs, found.covariates).items():
        yield Block(title, table)


def _checks(fit: Fit, plots: Plots) -> Iterator[Block]:
    yield from _overall_fit(fit)
    for at, name in enumerate(plots._binned()[:MAX_COVARIATES]):
        if (table := fit.residuals(name)).empty:
            yield Block(f"Too few people share each value of {name} to check the fit by it.")
            continue
        yield Block(f"Observed and implied item means by {name}", figure=plot_means(table, name), folded=at > 0)
        if (table["item"] != table["other"].fillna(table["item"])).any():
            figure = plot_covariances(table, name, main_factors(fit.model))
            yield Block(f"Observed and implied covariances by {name}", figure=figure, folded=True)
    overall = fit.residuals()
    if len(overall):
        largest = overall.loc[overall["z"].abs().nlargest(10).index, ["name", "n", "observed", "implied", "z"]]
        yield Block("The largest residuals over everyone; z is only a guide.", largest)


SECTIONS: dict[str, Section] = {
    "Estimates": _estimates,
    "Factors": _factors,
    "DIF": _dif,
    "Scores": _scores,
    "Checks of fit": _checks,
}
