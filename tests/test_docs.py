"""The code in the README and the manual runs and prints what they show, and nothing public is left out of them."""

import argparse
import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest

import mnlfa_lang as mnlfa
from mnlfa_lang.cli.main import COMMANDS, FIRST_STEPS, main
from mnlfa_lang.families import FAMILIES
from mnlfa_lang.ir.options import option_table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"-?\d+\.\d+")
OTHER_LANGUAGES = ("r", "mplus", "powershell")
INSTALLS_AND_STUDIES = re.compile(r"pip install|micromamba|tests/|kolbe_jorgensen")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def text_of(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def run_model(text):
    Path("examples/block.mnl").write_text(text, encoding="utf-8")
    assert main(["fit", "examples/block.mnl", *(["--data", "examples/holzinger.csv"] * ("@data" not in text))]) == 0


def run_commands(text):
    for line in text.splitlines():
        if not INSTALLS_AND_STUDIES.search(line):
            program, *arguments = shlex.split(line, comments=True)
            assert program == "mnlfa" and main(arguments) == 0, line


def same_line(shown, printed):
    """But for spacing, rounding, and the integration's error in a log-likelihood or a chi-square."""
    if NUMBER.sub("#", shown).split() != NUMBER.sub("#", printed).split():
        return False
    pairs = zip(map(float, NUMBER.findall(shown)), map(float, NUMBER.findall(printed)))
    return all(abs(one - other) < (0.02 if abs(one) > 10 else 0.0015) for one, other in pairs)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    families = set(FAMILIES)
    yield
    for added in FAMILIES.keys() - families:
        del FAMILIES[added]


@each_page
def test_a_pages_code_runs_and_prints_what_it_shows(page, clone, capsys):
    names, printed = {}, []
    runners = {"python": lambda code: exec(code, names), "mnl": run_model, "sh": run_commands}
    for language, code in FENCE.findall(text_of(page)):
        if language == "text":
            printed += capsys.readouterr().out.splitlines()
            shown = [line for line in code.splitlines() if line not in ("", "...")]
            assert [line for line in shown if not any(same_line(line, each) for each in printed)] == []
        elif language not in OTHER_LANGUAGES:
            runners[language](code)
    assert all(each.trustworthy for each in names.values() if isinstance(each, mnlfa.Fit))


def test_the_model_in_the_help_fits(clone):
    run_model(FIRST_STEPS.split("\n\n")[1])


@pytest.mark.parametrize(("page", "model"), [(PAGES[0], "holzinger.mnl"), ("tutorial.md", "agreeableness.mnl")])
def test_a_page_shows_the_file_that_it_names(page, model):
    assert ("mnl", (ROOT / "examples" / model).read_text(encoding="utf-8")) in FENCE.findall(text_of(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_resolve(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", text_of(page))):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_every_page_and_example_is_listed():
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in text_of(PAGES[0])] == []
    examples = [path.name for path in (ROOT / "examples").iterdir() if path.suffix in (".py", ".mnl", ".csv")]
    assert [name for name in examples if f"`{name}`" not in text_of(PAGES[1])] == []


def test_every_public_name_is_in_the_reference(pupils):
    functions, members = text_of("python.md").split("## Fit\n")
    assert [name for name in mnlfa.__all__ if not re.search(rf"`{name}[`(]", functions + members)] == []
    public = [name for name in dir(mnlfa.fit("f =~ x1..x3", pupils)) if not name.startswith("_")]
    assert [name for name in public if not re.search(rf"`{name}[`(]", members)] == []


def test_the_reference_has_the_real_arguments():
    functions, members = text_of("python.md").split("## Fit\n")
    for owner, text in ((mnlfa, functions), (mnlfa.Fit, members)):
        for name, listed in re.findall(r"`(\w+)\(([^)`]*)\)`", text):
            real = [each for each in inspect.signature(getattr(owner, name)).parameters if each != "self"]
            shown = re.findall(r"\w+", listed)
            assert shown == real[: len(shown)], name


def test_every_option_is_documented():
    assert [name for name in option_table() if f"@{name}" not in text_of("language.md")] == []


def test_every_command_and_flag_is_documented():
    for command in COMMANDS:
        parser, name = argparse.ArgumentParser(add_help=False), command.run.__name__
        if command.add_arguments:
            command.add_arguments(parser)
        text = text_of("command-line.md") + text_of("classification.md") * (name == "classify")
        assert f"`{name}" in text
        assert [flag for flag in re.findall(r"--[a-z-]+", parser.format_help()) if flag not in text] == []
