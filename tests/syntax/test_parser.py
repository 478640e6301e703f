import pytest

import mnlfa_lang as mnlfa
from mnlfa_lang.errors import Span
from mnlfa_lang.syntax import tree as syntax
from mnlfa_lang.syntax.formatter import spell


def bracketed(node):
    match node:
        case syntax.Chain():
            joints = ["", *node.operators]
            return "{" + "".join(joint + bracketed(part) for joint, part in zip(joints, node.operands)) + "}"
        case syntax.Signed():
            return "{" + node.sign + bracketed(node.operand) + "}"
    return spell(node, "")


@pytest.mark.parametrize("operator", ["=~", "~", "~~", "|", ":=", ":~", "==", "<", ">"])
@pytest.mark.parametrize("space", ["", " "])
def test_operators(operator, space):
    (relation,) = mnlfa.parse(space.join(["a", operator, "b"])).relations
    assert (relation.left.text, relation.operator, relation.right.text) == ("a", operator, "b")


@pytest.mark.parametrize(
    ("text", "structure"),
    [
        ("a + b*c", "{a+{b*c}}"),
        ("a*b:c", "{a*{b:c}}"),
        ("a:b^2", "{a:{b^2}}"),
        ("-a^2", "{-{a^2}}"),
        ("a^b^c", "{a^{b^c}}"),
        ("a^-1*b", "{{a^{-1}}*b}"),
        ("-1*a", "{{-1}*a}"),
        ("1/3*a", "{1/3*a}"),
        (".5?a + 1e-3*b", "{{.5?a}+{1e-3*b}}"),
        ("x1..x9 + a.b", "{x1..x9+a.b}"),
        ("site[New York]:age", "{site[New York]:age}"),
        ("spline(age, knots=c(1, 2))[1]", "spline(age,knots=c(1,2))[1]"),
        ("âge + 年齢 + `a # b`", "{âge+年齢+`a # b`}"),
    ],
)
def test_precedence(text, structure):
    assert bracketed(mnlfa.parse(f"y ~ {text}").relations[0].right) == structure


@pytest.mark.parametrize(
    "text",
    [
        "f =~ a + b\ng ~ x",
        "f =~ a + b; g ~ x;",
        "f =~ a +\n b\ng ~\n x",
        "f =~ a\n\n + b\ng\n ~ x",
        "f =~ a + # one\n b ! two\ng ~ x",
        "\ufefff = ~ a + b\r\ng ~ x\r\n",
        "f\t=~\u00a0a + b\rg ~ x",
    ],
)
def test_layouts_of_the_same_statements(text):
    assert [spell(relation) for relation in mnlfa.parse(text).relations] == ["f =~ a + b", "g ~ x"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("@std_lv # why", []),
        ('@data "a #1; b!.csv"', ["a #1; b!.csv"]),
        ("@missing -999 .", ["-999", "."]),
        ("@partial y1~1, y2~~y2", ["y1~1", "y2~~y2"]),
        ("@levels y don't 'not sure' `a b`", ["y", "don't", "not sure", "a b"]),
        ("@ordinal a +\nf =~ a", ["a", "+"]),
    ],
)
def test_directive_words(text, words):
    assert [word.text for word in mnlfa.parse(text).directives[0].words] == words


@pytest.mark.parametrize(
    ("pasted", "typed"),
    [
        ("f =\u02dc a + b; a \u223c\u223c b", "f =~ a + b; a ~~ b"),
        ("f\u00a0=\u00a0~\u202fa\u200b + co\u00adping", "f = ~ a + coping"),
        ("y ~ \u22120.5\u2217a + \u20131e\u22123*b + age\u02c62", "y ~ -0.5*a + -1e-3*b + age^2"),
        ("y ~ \u201cb\u201d*a + \u2018c\u2019*b + \u201ed\u201c*c + \"e\u201d*d", 'y ~ "b"*a + "c"*b + "d"*c + "e"*d'),
        ("f =~ x1\u2026x9 + con\ufb01dence + a\u0302ge", "f =~ x1..x9 + confidence + \u00e2ge"),
        ("y ~ a # one\vz ~ b\u2028w ~ c", "y ~ a # one\nz ~ b\nw ~ c"),
        ("y ~ site[\u201cA B\u201d]", 'y ~ site["A B"]'),
        ("@data \u201cwave #1; b.csv\u201d; y \u02dc a", '@data "wave #1; b.csv"; y ~ a'),
        ("@missing \u2212999 \u201399", "@missing -999 -99"),
        ("@censored y lower=\u22121", "@censored y lower=-1"),
        ("@levels y \u2018don\u2019t know\u2019 won\u2019t", '@levels y "don\u2019t know" won\u2019t'),
        ("@partial y1\u02dc1", "@partial y1~1"),
    ],
)  # fmt: skip
def test_pasted_text_is_read_as_typed(pasted, typed):
    assert mnlfa.parse(pasted) == mnlfa.parse(typed)


@pytest.mark.parametrize(
    "text",
    [
        "@levels age 18\u201324 25\uff5e34",
        "y ~ age[18\u201324] + `a\u2013b` # \u201cwhy\u201d \u2013 so",
        '@levels y "the \u201cusual\u201d" other',
    ],
)
def test_levels_names_and_comments_keep_their_characters(text):
    assert mnlfa.parse(text).source.text == text


def test_spans():
    tree = mnlfa.parse("@group  sex  # note\nf =~ y1 +\n  0.5*y2")
    directive, relation = tree.statements
    assert directive.words[0].span == Span(1, 9, 1, 12)
    assert tree.comments[0].span == Span(1, 14, 1, 20)
    assert relation.span == Span(2, 1, 3, 9)
    assert relation.right.operands[1].span == Span(3, 3, 3, 9)


def test_every_span_covers_its_text():
    text = 'loading(f,y)+var(x1..x3)~"b"*site[B]:(age+-2)^2+spline(age,df=3)'
    for node in syntax.walk(mnlfa.parse(text).relations[0]):
        assert text[node.span.column - 1 : node.span.end_column - 1] == spell(node, "")


def test_a_path_is_read_and_named_in_messages(tmp_path):
    path = tmp_path / "model.mnl"
    path.write_bytes(b"\xef\xbb\xbff =~ a\r\nf ~ $\r\n")
    with pytest.raises(mnlfa.ParseError, match=r"model\.mnl:2:5: error"):
        mnlfa.parse(path)


def test_what_is_not_model_text(tmp_path):
    (tmp_path / "latin.mnl").write_bytes("f ~ âge".encode("latin-1"))
    wrong = {tmp_path / "none.mnl": "cannot read", tmp_path / "latin.mnl": "UTF-8", "a.mnl": "Path", 3: "not int"}
    for model, cause in wrong.items():
        with pytest.raises(mnlfa.ModelError, match=cause):
            mnlfa.parse(model)


@pytest.mark.parametrize(
    "right",
    ["(" * 3000 + "a" + ")" * 3000, "-" * 3000 + "a", "a" + "^(2+1)" * 3000, "a" + "[B]" * 3000],
    ids=["parentheses", "signs", "powers", "levels"],
)
def test_nesting_is_bounded(right):
    with pytest.raises(mnlfa.ParseError, match="nested"):
        mnlfa.parse(f"y ~ {right}")


def test_length_is_bounded():
    with pytest.raises(mnlfa.ParseError, match="characters"):
        mnlfa.parse("y ~ x\n" * 40_000)
