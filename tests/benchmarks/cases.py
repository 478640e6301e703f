"""What is timed. Each case is a model, its data, the work in Python and the same work as a command's arguments."""

from pathlib import Path
from typing import NamedTuple

import mnlfa_lang as mnlfa

HERE = Path(__file__).parent
BAUER = "male*(age + age^2)"


def with_errors(model, data):
    fit = mnlfa.fit(model, data)
    assert fit.trustworthy and fit.parameters["se"].count() >= fit.n_parameters and fit.indices
    return fit.loglik


class Case(NamedTuple):
    """`work(model, data)` returns a number to set beside the peer's. Each of `peers` is a program and its case."""

    model: str
    data: str
    peers: tuple = ()
    work: object = with_errors
    command: tuple = ("fit",)

    @property
    def path(self):
        own = HERE / "models" / f"{self.model}.mnl"
        return own if own.exists() else HERE.parents[1] / "examples" / own.name


def call(name, summary=lambda result: None, fitted=False, **settings):
    """The work and the command for one function. With `fitted`, it takes a fit."""

    def work(model, data):
        return summary(getattr(mnlfa, name)(*([mnlfa.fit(model, data)] if fitted else [model, data]), **settings))

    flags = {key.replace("_", "-"): value for key, value in settings.items()}
    return work, (name, *(f"--no-{key}" if value is False else f"--{key}={value}" for key, value in flags.items()))


def chi_squares(result):
    return float(result.items["chisq"].sum())


def n_flagged(result):
    return len(result.flagged)


def configural(result):
    return result.table["loglik"].iloc[0]


BY_GENDER = {"summary": chi_squares, "by": "gender", "anchors": "others"}
PRODUCTS = {"summary": chi_squares, "by": "focal", "anchors": "x9,x10", "method": "pi"}
AGAINST_PEERS = {
    "holzinger-cfa": Case("holzinger-cfa", "holzinger", ("py holzinger-cfa", "R holzinger-cfa")),
    "ipip-partial": Case("ipip-partial", "ipip", ("R ipip-partial",)),
    "bfi-mimic": Case("bfi-mimic", "bfi", ("R bfi-mimic",)),
    "replicate-weights": Case("replicate-weights", "pisa_replicates", ("R replicate-weights",)),
    "two-level": Case("two-level", "twolevel", ("R two-level",)),
    "holzinger-mnlfa": Case("holzinger-mnlfa", "holzinger", ("R holzinger-mnlfa",)),
    "ds14-mnlfa": Case("ds14-mnlfa", "ds14", ("R ds14-mnlfa",)),
    "anxiety-graded": Case("anxiety-graded", "anxiety", ("py anxiety-graded", "R anxiety-graded")),
    "bfi-graded2": Case("bfi-graded2", "bfi", ("py bfi-graded2", "R bfi-graded2")),
    "bfi-graded5": Case("bfi-graded5", "bfi", ("R bfi-graded5",)),
    "eight-factors": Case("eight-factors", "eight_factors", ("R eight-factors",)),
    "delinquency-groups": Case("delinquency-groups", "delinquency", ("R delinquency-groups",)),
    "delinquency": Case("delinquency", "delinquency", ("R delinquency-groups",)),  # no free peer fits it
    "aggression": Case("aggression", "aggression", ("py aggression",)),
    "aggression-dif": Case(
        "aggression", "aggression", ("py aggression-dif",), *call("dif", **BY_GENDER, follow_ups=False)
    ),
    "aggression-dif, with follow-ups": Case(
        "aggression", "aggression", ("py aggression-dif",), *call("dif", **BY_GENDER)
    ),
    "product-indicators": Case(
        "two-groups", "two_groups", ("R product-indicators",), *call("dif", **PRODUCTS, follow_ups=False)
    ),
    "product-indicators, with follow-ups": Case(
        "two-groups", "two_groups", ("R product-indicators",), *call("dif", **PRODUCTS)
    ),
}
SHAPES = {
    name: Case(name, name, peers, *work)
    for name, peers, work in [
        ("long-binary", ("R long-binary", "earlier long-binary"), ()),
        ("long-ordinal", ("R long-ordinal", "earlier long-ordinal"), ()),
        ("long-continuous", ("R long-continuous", "earlier long-continuous"), ()),
        ("sites-impact", ("R sites-impact", "earlier sites-impact"), ()),
        (
            "sites-invariance",
            ("R sites-invariance", "earlier sites-invariance"),
            call("invariance", configural, by="site"),
        ),
        ("200-items", ("earlier 200-items",), ()),
        ("long-dif", ("earlier long-dif",), call("dif", n_flagged, by="sex,age")),
        ("sites-dif", ("earlier sites-dif",), call("dif", n_flagged, by="site")),
    ]
}
SHAPES |= {
    "dif, delinquency": Case(
        "delinquency-bare", "delinquency", ("earlier dif, delinquency",), *call("dif", n_flagged, by="male,age")
    ),
    "search, delinquency": Case(
        "delinquency-bare", "delinquency", ("earlier search, delinquency",), *call("search", by=BAUER)
    ),
}
FEATURES = {
    "fit, ida": Case(
        "ida",
        "ida",
        (),
        lambda model, data: with_errors(f"{model.read_text()}f + var(f) ~ age + gender + study", data),
        (),
    ),
    "fit, wide-growth": Case("wide-growth", "wide_growth"),
    "fit, six-outcomes": Case("six-outcomes", "six_outcomes"),
    "missing covariates, delinquency": Case("delinquency-gaps", "delinquency_gaps"),
    "growth, 612 people": Case("long-growth-ordinal", "sdo_long"),
    "growth with items' effects, 612 people": Case(
        "long-growth-items", "sdo_long", (), lambda *given: mnlfa.fit(*given).loglik
    ),
    "growth with DIF, 2,200 people": Case("long-mnlfa", "panel"),
    "growth with DIF, 22,000 people": Case("long-mnlfa", "large_panel"),
    "dif, 2,200 people": Case("long-mnlfa-bare", "panel", (), *call("dif", by="age,sex")),
    "lasso path, ida": Case("ida", "ida", (), *call("search", by="age,gender,study", penalty="lasso")),
    "dif, holzinger": Case("holzinger-cfa", "holzinger", (), *call("dif", by="male,age")),
    "search, holzinger": Case("holzinger-cfa", "holzinger", (), *call("search", by="male,age")),
    "invariance, holzinger": Case("holzinger-cfa", "holzinger", (), *call("invariance", by="school")),
    "fit and score, holzinger": Case("holzinger", "holzinger", (), *call("score")),
    "fit and score, delinquency": Case("delinquency", "delinquency", (), *call("score")),
    "fit and classify, ipip": Case("ipip-partial", "ipip", (), *call("classify", fitted=True, select=0.25)),
    "fit and classify, delinquency": Case(
        "delinquency", "delinquency", (), *call("classify", fitted=True, by="male", select=0.25)
    ),
    "fit and report, holzinger": Case(
        "holzinger", "holzinger", (), lambda *given: mnlfa.fit(*given).report() and None, ("report",)
    ),
    "fit and report, delinquency": Case(
        "delinquency", "delinquency", (), lambda *given: mnlfa.fit(*given).report() and None, ("report",)
    ),
    "200 bootstrap fits, holzinger": Case(
        "holzinger",
        "holzinger",
        (),
        lambda *given: mnlfa.fit(*given).bootstrap(200, 1).n_failed,
        ("fit", "--bootstrap=200"),
    ),
}
CASES = AGAINST_PEERS | SHAPES | FEATURES
