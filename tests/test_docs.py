"""The code in the README and the manual runs."""

import argparse
import re
from pathlib import Path

import pytest

import mnlfa_lang as mnlfa
from mnlfa_lang.cli.main import COMMANDS
from mnlfa_lang.families import FAMILIES
from mnlfa_lang.ir.options import option_table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "(?:python|mnl)")], ids=lambda page: page.name)
def test_a_pages_code_runs(page, monkeypatch, pupils):
    monkeypatch.chdir(ROOT)
    families, names = dict(FAMILIES), {}
    try:
        for code in blocks(page, "python"):
            exec(code, names)
    finally:
        for added in FAMILIES.keys() - families:
            del FAMILIES[added]
    assert all(each.trustworthy for each in names.values() if isinstance(each, mnlfa.Fit))
    assert all(mnlfa.fit(model, pupils).trustworthy for model in blocks(page, "mnl"))


def test_the_readme_shows_real_output():
    summary = mnlfa.fit(ROOT / "examples" / "holzinger.mnl").summary().splitlines()
    assert set(blocks(PAGES[0], "text")[0].splitlines()) - {"..."} <= set(summary)


def test_every_option_is_documented():
    text = (ROOT / "docs" / "language.md").read_text(encoding="utf-8")
    assert [name for name in option_table() if f"@{name}" not in text] == []


def test_every_command_and_flag_is_documented():
    text = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    for command in COMMANDS:
        parser, name = argparse.ArgumentParser(add_help=False), command.run.__name__
        if command.add_arguments and name != "classify":  # which has its own page
            command.add_arguments(parser)
        assert f"`{name}" in text
        assert [flag for flag in re.findall(r"--[a-z-]+", parser.format_help()) if flag not in text] == []
