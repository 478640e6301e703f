"""Spellings from lavaan, and the lines that say where a model differs from it. The fits are in references/lavaan."""

import math

import pytest
from msgspec.structs import replace

import mnlfa_lang as mnlfa
from mnlfa_lang.ir.differences import differences_from_lavaan
from mnlfa_lang.ir.reading import extended, read
from mnlfa_lang.ir.writing import rewritten
from mnlfa_lang.report.fixed_text import fixed_text

BLOCKS = (
    "@group site\nf ~ age\ngroup: C\nf =~ x1 + x2 + x3\ngroup: A\nf =~ x2 + x1 + x3\ngroup: B\nf =~ x1 + 2*x2 + x3\n"
)


@pytest.mark.parametrize(
    ("modifier", "value"),
    [
        ("2*3", 6),
        ("0.5*0.5", 0.25),
        ("(1 - 0.8)*1.2", 0.24),
        ("2*3/4", 1.5),
        ("-1*-2", 2),
        ("a*2*3", 6),
        ("2**3**2", 512),
        ("pi^2/3", math.pi**2 / 3),
        ("log10(1000)*pnorm(0)", 1.5),
    ],
)
def test_constant_arithmetic_is_one_value(table, modifier, value):
    found = table(f"f =~ x1 + {modifier}*x2 + x3; f ~ {modifier}*age; x3 ~ {modifier}*1")
    assert [found[name] for name in ("f=~x2", "f~age", "x3~1")] == pytest.approx([value] * 3)


def test_pi_stays_a_label_or_a_column():
    assert mnlfa.lower("y ~ pi*x", ["x", "y"]).parameters[0].labels == ("pi",)
    assert [term.name for term in mnlfa.lower("y ~ pi^2*x", ["pi", "x", "y"]).terms] == ["pi^2", "x", "pi^2:x"]


def test_a_phantom_has_a_variance_and_no_default_covariance(table):
    text = "f =~ x1 + x2 + x3; ph =~ 0"
    assert {name: value for name, value in table(text).items() if "ph" in name} == {"ph~1": 0, "ph~~ph": "free"}
    assert table(text, std_lv=True)["ph~~ph"] == 1
    assert [each.cause for each in mnlfa.check(text)] == ["the factor ph has no scale"]


@pytest.mark.parametrize(
    ("text", "family"),
    [
        ("f ~~ male", "continuous"),
        ("f ~ male; male ~ 1", "continuous"),
        ("f ~~ male; @binary male", "binary"),
        ("f ~~ male; male ~ age", "binary"),
    ],
)
def test_two_values_make_only_an_indicator_or_an_outcome_binary(survey, text, family):
    assert mnlfa.lower(f"f =~ x1 + x2 + x3; {text}", survey).items[-1].family == family


def test_named_blocks_order_the_groups_and_have_their_own_markers(survey, table):
    assert mnlfa.lower(BLOCKS, survey).groups == ("C", "A", "B")
    assert mnlfa.lower(BLOCKS, survey, reference={"site": "B"}).groups == ("B", "A", "C")
    found = table(BLOCKS)
    assert found == table(BLOCKS, reference={"site": "B"})
    assert [found[f"f=~x2[{group}]"] for group in "CAB"] == ["free", 1, 2]
    assert [found[f"f=~x1[{group}]"] for group in "CAB"] == [1, "free", 1]
    assert [found[f"f~age[{group}]"] for group in "CAB"] == ["free"] * 3


def test_generated_statements_are_for_every_block(table):
    tree, declared = read(BLOCKS, {})
    for larger in (extended(tree.source, "x3 ~ age"), rewritten(tree, declared, {"DIF": ["x3 ~ age"]})):
        assert [table(larger)[f"x3~age[{group}]"] for group in "ABC"] == ["free"] * 3


def test_blocks_are_formatted():
    text = 'group : 1 # one\nf=~x1+2**2*x2\ngroup:"a b";y~x'
    assert mnlfa.format_model(text) == 'group: 1  # one\nf =~ x1 + 2^2*x2\ngroup: "a b"\ny ~ x\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("f =~ x1 + x2 + x3", []),
        ("@binary u1..u3\nf =~ u1..u3", []),
        ("@binary u1\nf =~ u1..u3", ["two values make u2, u3 binary"]),
        ("@ordinal o1\no1 ~ age; x1 ~ o1", ["o1 takes the observed value"]),
        ("@ordinal o1..o3; @link probit\nf =~ o1..o3", ["theta, not delta"]),
        ("@ordinal o1..o3; @group site\nf =~ o1..o3", ["one residual variance in all groups"]),
        ("@gpcm o1\no1 + x1 ~ age", ["no residual of o1 covaries"]),
        ("@gpcm o1\no1 ~ age", []),
    ],
)
def test_differences_are_named_where_they_bear(survey, text, words):
    model = mnlfa.lower(text, survey)
    lines = list(differences_from_lavaan(model))
    assert len(lines) == len(words)
    assert all(some in line and line in str(model) for some, line in zip(words, lines))


def test_a_model_saved_without_the_default_covariance_is_written_without_it(survey, table):
    model = mnlfa.lower("u1 + u2 ~ age", survey)
    saved = replace(model, parameters=tuple(row for row in model.parameters if row.name != "u1~~u2"))
    assert table(fixed_text(saved, [0.5] * len(saved.parameters)))["u1~~u2"] == 0
