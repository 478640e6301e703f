"""Column names and levels stay text in every output, and cannot be mistaken for a table's own columns."""

import base64
import csv
import html
import io
import re
from pathlib import Path

import pandas as pd
import pytest

import mnlfa_lang as mnlfa

PUPILS = pd.read_csv(Path(__file__).parents[2] / "examples" / "holzinger.csv")
LEVELS = {"Grant-White": "_a `b`", "Pasteur": "$\\x$ 5% | <b>"}


@pytest.fixture(scope="module")
def fit():
    names = {"x4": "<script>", "x5": "=cmd()", "x6": "$x^$", "school": "a&b"}
    data = PUPILS.assign(school=PUPILS["school"].map(LEVELS)).rename(columns=names)
    return mnlfa.fit("`_f,g` =~ `<script>` + `=cmd()` + `$x^$`; `_f,g` + `$x^$` ~ `a&b`", data)


def test_the_report_and_its_figures(fit):
    page = fit.report()
    assert not re.search("<script|<b>|a&b|Not shown", page)
    assert "&lt;script&gt;" in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    images = [base64.b64decode(each).decode() for each in re.findall(r'base64,([^"]+)"', page)]
    assert len(images) == 7
    texts = {html.unescape(text) for image in images for text in re.findall("<!-- (.*?) -->", image)}
    assert {"<script>", "=cmd()", "$x^$", "_f,g", " a&b = _a `b`"} <= texts


def test_tables(fit):
    assert not re.search("<script|<b>|a&b", fit._repr_html_())
    latex, markdown = fit.to_latex(), fit.to_markdown()
    assert not re.search(r"(?<!\\)[$%_#]|[<>|^~]", latex)
    assert {len(re.findall(r"(?<!\\)&", line)) for line in latex.splitlines()[4:-2]} == {8}
    assert not re.search(r"(?<!\\)[$_`<>~&]", markdown)
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in markdown.splitlines()} == {10}
    assert [row["name"] for row in csv.DictReader(io.StringIO(fit.to_csv()))] == list(fit.parameters["name"])


def test_the_scoring_model(fit):
    assert mnlfa.score(fit.scoring_model(), fit.record.table.frame)["_f,g"].tolist() == pytest.approx(
        list(fit.scores()["_f,g"])
    )


@pytest.mark.parametrize(("age", "male"), [("name", "value"), ("x", "level"), ("est", "factor"), ("by", "line")])
def test_covariates_named_like_a_tables_own_columns(age, male):
    def drawn(age, male):
        data = PUPILS.rename(columns={"age": age, "male": male})
        plot = mnlfa.fit(f"f =~ x4 + x5 + x6; f ~ {age} + {male}; x6 ~ {male}", data).plot
        figures = plot.factors(), plot.items(), plot.information()
        assert [text.get_text() for text in figures[1].legends[0].texts] == [f" {male} = 0", f" {male} = 1"]
        return [line.get_xydata().tolist() for figure in figures for axes in figure.axes for line in axes.lines]

    assert drawn(age, male) == drawn("age", "male")
