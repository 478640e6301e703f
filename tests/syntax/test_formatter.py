from pathlib import Path

import pytest

import mnlfa_lang as mnlfa
from mnlfa_lang.syntax.formatter import spell

ROOT = Path(__file__).parents[2]
MODELS = sorted([*ROOT.glob("examples/*.mnl"), *ROOT.glob("tests/references/*/*.mnl")])
FORMATTED = [
    ("f=~a+b;g~x", "f =~ a + b\ng ~ x\n"),
    ("f=~a\nlong=~b\n\n\n\nlonger=~c", "f    =~ a\nlong =~ b\n\nlonger =~ c\n"),
    ("a +\n\nlong =~ y1\ng =~ y2", "a + long =~ y1\n\ng =~ y2\n"),
    ("a +\n# why\nlong =~ y1\ng =~ y2", "a + long =~ y1\n# why\ng =~ y2\n"),
    ("y ~ 0.5 * a : b+log( x )+ z ^ 2", "y ~ 0.5*a:b + log(x) + z^2\n"),
    ("f =~ a # one\n + b ! two", "f =~ a +  # one\n     b  ! two\n"),
    ("f =~ c(1, # one\n 2)*a # two", "f =~ c(1, 2)*a  # one\n# two\n"),
    ('\n@levels   y  "not  sure"   yes#why', '@levels y "not  sure" yes  #why\n'),
    ("y ~ 'b'*`x` + `a b`", 'y ~ "b"*x + `a b`\n'),
    ("a > 0; -b < 1", "a > 0\n; -b < 1\n"),
    ("y ~ `a.`..b", "y ~ `a.`..b\n"),
    ('y ~ a["x]"] + b[""]', 'y ~ a["x]"] + b[""]\n'),
]


def content(model):
    tree = mnlfa.parse(model)
    directives = [(directive.name, [word.text for word in directive.words]) for directive in tree.directives]
    return directives, [spell(relation) for relation in tree.relations], [comment.text for comment in tree.comments]


@pytest.mark.parametrize(("text", "formatted"), FORMATTED)
def test_style(text, formatted):
    assert mnlfa.format_model(text) == formatted
    assert mnlfa.format_model(formatted) == formatted
    assert content(formatted) == content(text)


def test_real_models_keep_their_statements_and_comments():
    assert MODELS
    for path in MODELS:
        formatted = mnlfa.format_model(path)
        assert content(formatted) == content(path), path.name
        assert mnlfa.format_model(formatted) == formatted, path.name
