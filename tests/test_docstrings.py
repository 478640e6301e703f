"""`help()` is a manual: it covers every argument and attribute, its examples run, and the options' types are true."""

import doctest
import inspect
import re
import shutil
import typing
from functools import cached_property
from pathlib import Path

import pytest

import mnlfa_lang as mnlfa
from mnlfa_lang.families import FAMILIES, REGISTERED
from mnlfa_lang.ir.options import READING_OPTIONS, option_table
from mnlfa_lang.keywords import ReadingOptions
from mnlfa_lang.results.plotting import Plots

MAIN = ("fit", "compare", "invariance", "dif", "search", "classify", "score", "simulate", "monte_carlo", "load")


def public_objects():
    for name, value in [*((name, getattr(mnlfa, name)) for name in mnlfa.__all__), ("Fit.plot", Plots)]:
        yield name, value
        for owner in value.__mro__[::-1] if inspect.isclass(value) else ():
            for member, found in vars(owner).items() if owner.__module__.startswith("mnlfa_lang") else ():
                is_code = inspect.isfunction(found) or isinstance(found, property | cached_property | classmethod)
                if is_code and not member.startswith("_"):
                    yield f"{name}.{member}", getattr(owner, member)


PUBLIC = dict(public_objects())


def entries(documented, title):
    """The names that a numpydoc section lists."""
    section = re.search(rf"^{title}\n-+\n(.*?)(?=\n\n\w+\n---|\Z)", inspect.getdoc(documented), re.S | re.M)
    heads = re.findall(r"^[*\w][^:\n]*", section[1] if section else "", re.M)
    return [name.strip("* ") for head in heads for name in head.split(",")]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_has_every_parameter_and_the_result(name):
    documented = PUBLIC[name]
    assert documented.__doc__
    if inspect.isroutine(documented) and not isinstance(documented, cached_property):
        signature = inspect.signature(documented)
        assert entries(documented, "Parameters") == [each for each in signature.parameters if each != "self"]
        assert entries(documented, "Returns") or signature.return_annotation in (None, "None")
    elif inspect.isclass(documented):
        fields = getattr(documented, "__struct_fields__", None) or getattr(documented, "__dataclass_fields__", ())
        listed = entries(documented, "Attributes") + entries(documented, "Parameters")
        assert [each for each in fields if each not in listed and not each.startswith("_")] == []


@pytest.mark.parametrize("name", [name for name in PUBLIC if name in MAIN or ">>>" in (PUBLIC[name].__doc__ or "")])
def test_an_example_prints_what_it_shows(name, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {"mnlfa": mnlfa}, name, None, 0)
    families = set(FAMILIES)
    failed, tried = doctest.DocTestRunner(verbose=False).run(example)
    for added in FAMILIES.keys() - families:
        del FAMILIES[added]
        REGISTERED.discard(added)
    assert tried and not failed


def test_the_typed_options_are_those_of_the_table():
    table = {name: option for name, option in option_table().items() if name not in {"data", *REGISTERED}}
    hints = typing.get_type_hints(mnlfa.FitOptions, localns={"GradientTransformation": object})
    assert set(hints) == set(table)
    assert set(ReadingOptions.__annotations__) == set(READING_OPTIONS)
    for name, option in table.items():
        literals = [each for each in typing.get_args(hints[name]) if typing.get_origin(each) is typing.Literal]
        choices = tuple(choice for literal in literals for choice in typing.get_args(literal))
        assert choices == (option.choices if option.kind == "word" else ()), name


def test_options_are_typed():
    signatures = {name: inspect.signature(value) for name, value in PUBLIC.items() if inspect.isfunction(value)}
    options = {name: each.parameters["options"] for name, each in signatures.items() if "options" in each.parameters}
    assert [name for name, each in options.items() if typing.get_origin(each.annotation) is not typing.Unpack] == []
