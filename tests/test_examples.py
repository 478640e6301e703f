"""The example scripts run, and find what they say. Those of Lai and Zhang and of Kolbe and Jorgensen are elsewhere."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def script(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_holzinger(tmp_path):
    fit, test = script("holzinger")["main"](tmp_path / "figure.png")
    assert fit.trustworthy
    assert test.df == 3 and test.p < 0.05
    assert (tmp_path / "figure.png").stat().st_size > 10_000


def test_bauer(tmp_path):
    bauer = script("bauer")
    fits, tests = bauer["main"](["--figure", str(tmp_path / "figure.png")])
    assert all(fit.trustworthy for fit in fits.values())
    assert fits["Table 5, multiple groups"].loglik == pytest.approx(fits["Table 5, MNLFA by sex"].loglik, abs=0.01)
    assert list(tests["df"]) == list(tests["his df"])
    assert (tests["p"] < 0.0001).all()
    effects = bauer["effects"](fits)
    assert len(effects) == 47
    assert ((effects["Table 4, MNLFA"] - effects["his Table 4"]).abs() < 3 * effects["Table 4's se"]).all()


def test_pooling():
    tests, means = script("pooling")["main"]()
    assert list(tests.flagged) == ["y4"]
    assert means["score"].to_numpy() == pytest.approx(means["true"].to_numpy(), abs=0.1)
    assert means["item_mean"]["B"] < means["item_mean"]["A"]


def test_the_posterior_agrees_with_maximum_likelihood():
    table = script("bayesian")["main"]()
    # A variance's posterior is skewed, which puts its mean about a quarter of an SD above its estimate.
    assert ((table["mean"] - table["est"]).abs() < 0.4 * table["se"]).all()
    assert table["sd"].to_numpy() == pytest.approx(table["se"].to_numpy(), rel=0.15)
