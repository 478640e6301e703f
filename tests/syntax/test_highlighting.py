import tomllib
from pathlib import Path
from pkgutil import resolve_name

from pygments.token import Comment, Error, Keyword, Name, Number, Operator, String

from mnlfa_lang.syntax.highlighting import MnlLexer

ROOT = Path(__file__).parents[2]


def test_every_model_good_or_bad_comes_back_whole():
    paths = [*ROOT.glob("examples/*.mnl"), *ROOT.glob("tests/**/*.mnl")]
    assert len(paths) > 100
    for text in (path.read_text(encoding="utf-8") for path in paths):
        _, kinds, parts = zip(*MnlLexer().get_tokens_unprocessed(text))
        assert ("".join(parts), Error in kinds) == (text, False)


def test_the_kinds_of_token():
    text = '@data "a#b.csv"; f =~ 1.5*x1..x3 + `a b` ! why\nvar(f) ~ NA*z'
    kinds = {part: kind for kind, part in MnlLexer().get_tokens(text)}
    expected = {"@data": Keyword, '"a#b.csv"': String, "=~": Operator.Word, "1.5": Number, "x1": Name, "..": Operator}
    expected |= {"`a b`": Name, "! why": Comment.Single, "var": Name.Function, "NA": Keyword.Constant}
    assert {part: kinds.get(part) for part in expected} == expected


def test_a_block_is_a_keyword_and_a_column_named_group_is_not():
    tokens = list(MnlLexer().get_tokens('  group: "a b"  # why\ny ~ group:age + age**2'))
    assert {(Keyword, "group:"), (String, '"a b"'), (Name, "group"), (Operator, "**")} <= set(tokens)
    assert [part for kind, part in tokens if kind is Keyword] == ["group:"]


def test_the_entry_point_names_it():
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    assert resolve_name(points["pygments.lexers"]["mnl"]) is MnlLexer
