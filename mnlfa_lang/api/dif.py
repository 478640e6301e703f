"""Testing each item for DIF, in one call."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack, get_args

import pandas as pd

from mnlfa_lang.analysis.data_summaries import covariate_gaps
from mnlfa_lang.analysis.dif.candidates import Candidates
from mnlfa_lang.analysis.dif.findings import against_anchors, averaged, by_alignment, final_effects
from mnlfa_lang.analysis.dif.flags import flag
from mnlfa_lang.analysis.dif.impact_tables import impact_tables
from mnlfa_lang.analysis.dif.item_tests import STRATEGIES
from mnlfa_lang.analysis.dif.models.product_indicators import product_candidates
from mnlfa_lang.analysis.dif.small_levels import SmallLevels
from mnlfa_lang.analysis.dif.tables import contrast_table, item_table, size_table
from mnlfa_lang.analysis.dif.weak_levels import without_unbounded
from mnlfa_lang.analysis.imputations.dif import (
    given_anchors,
    item_tester,
    pooled_findings,
    pooled_impact,
    pooled_sizes,
    weak_in_any,
)
from mnlfa_lang.api.examined import Examined
from mnlfa_lang.api.waves import examine
from mnlfa_lang.data.imputations import Stack, not_pooled
from mnlfa_lang.engine.runtime.runner import computing
from mnlfa_lang.errors import Diagnosis, OptionError, located, warn
from mnlfa_lang.inference.nested_tests import KINDS, Kind
from mnlfa_lang.ir.arguments import check_choice, check_proportion, split_commas
from mnlfa_lang.ir.reading import ModelText
from mnlfa_lang.ir.validation import refuse_nesting
from mnlfa_lang.keywords import FitOptions
from mnlfa_lang.progress import progress
from mnlfa_lang.results.dif import Dif

Method = Literal["mnlfa", "lms", "pi"]
Adjustment = Literal["bh", "holm"]
WITHOUT_ANCHORS = {"auto": averaged, "alignment": by_alignment}
RANK_SHARE = 0.2


def dif(
    model: ModelText,
    data: Any = None,
    by: str | Sequence[str] | None = None,
    anchors: str | Sequence[str] | None = None,
    test: Kind | None = None,
    method: Method = "mnlfa",
    adjust: Adjustment = "bh",
    alpha: float = 0.05,
    anchor_share: float | None = None,
    follow_ups: bool = True,
    over: str | Sequence[str] | Sequence[Sequence[str]] | None = None,
    **options: Unpack[FitOptions],
) -> Dif:
    """Test each item's intercept and loadings for DIF, and estimate the impact that is left.

    Parameters
    ----------
    model
        Model text, or the path of a `.mnl` file.
    data
        By default the model's `@data`.
    by
        Terms such as `male`, `site` or `male*age`. By default the model's covariates.
    anchors
        "auto" averages over the sets of anchors. It is the default, unless `test`, `method` or `anchor_share` asks for
        one set, which "rank" then chooses. The others are "alignment", "iterative", "others" and item names.
    test
        "lrt", "score" or "wald", against a set of anchors. The default is "lrt", or "score" where levels have too few
        rows for that, or "wald" where they have too few clusters. "auto" and "alignment" have Wald tests only.
    method
        "mnlfa" moderates variances too, "lms" keeps them constant, and "pi" uses product indicators.
    adjust
        With "bh" the flags hold the false discovery rate, and with "holm" the family-wise error rate.
    alpha
        That rate.
    anchor_share
        The share of each factor's items that "rank" takes, by default 0.2.
    follow_ups
        Whether to test uniform and non-uniform DIF apart too.
    over
        In wide data, the factors that are one construct at successive times, as for `invariance`. An item's copies are
        then one item, which can have DIF by time, and by each term in `by` with one effect at all times.
    **options
        Any directive as a keyword, such as `cluster="school"`. `FitOptions` lists them.

    Returns
    -------
    Dif
        The verdict, the tests, the impact and the model with the flagged items' DIF.

    Raises
    ------
    MnlfaError
        If the model, the data or an argument is at fault.

    Examples
    --------
    >>> tests = mnlfa.dif("trait =~ x1..x10", "examples/two_groups.csv", by="focal")
    >>> list(tests.impact.index)
    ['trait~focal', 'var(trait)~focal']
    """
    check_choice("test", "lrt" if test is None else test, KINDS)
    check_choice("method", method, get_args(Method))
    check_choice("adjust", adjust, get_args(Adjustment))
    check_proportion("alpha", alpha, 0.05)
    check_proportion("anchor_share", share := RANK_SHARE if anchor_share is None else anchor_share, RANK_SHARE)
    needs_a_set = test in ("lrt", "score") or method == "pi" or anchor_share is not None
    names = split_commas(("rank" if needs_a_set else "auto") if anchors is None else anchors, "anchors")
    strategy = names[0] if len(names) == 1 and names[0] in STRATEGIES else "named"
    if (anchor_free := strategy in WITHOUT_ANCHORS) and needs_a_set:
        cause = f"the anchors {strategy} have Wald tests only, and take neither product indicators nor a share"
        raise OptionError(cause, "Leave out `test`, `method` and `anchor_share`, or choose the anchors rank.")
    if over is not None and (strategy == "alignment" or method == "pi"):
        remedy = "Leave it out: every other choice of anchors, and the methods mnlfa and lms, take `over`."
        raise OptionError(f"`over` does not work with {'product indicators' if method == 'pi' else strategy}", remedy)
    examined = examine(model, data, by, over, options)
    examined = examined.with_levels(data) if strategy == "alignment" else examined

    with located(examined.tree.source), computing(), progress("Testing items") as advance:
        if method == "pi":
            refuse_nesting(examined.model, "the method pi", "Use the method mnlfa or lms.")
        versions = [
            each.candidates(method == "mnlfa", every_level=strategy == "auto") for each in examined.each_imputation()
        ]
        largest, constant = without_unbounded(versions[0])
        versions = [replace(largest, sample=each.sample) for each in versions]
        weak = weak_in_any(versions, with_priors=anchor_free)
        pooled = largest.without((weak_in_any(versions, with_priors=False) if anchor_free else weak).pooled)
        kind: Kind
        if anchor_free:
            kind, doubts, by_wald = "wald", list[Diagnosis](), True
            every = [WITHOUT_ANCHORS[strategy](each, weak.reasons, advance) for each in versions]
            steadied = [own for each in versions if (own := each.steadied())]
            if steadied and not all(each.estimates for each in every):
                every = [WITHOUT_ANCHORS[strategy](each, weak.reasons, advance) for each in steadied]
        else:
            small = SmallLevels(pooled)
            kind, doubts = small.item_test(test)
            testable = [replace(pooled, sample=each.sample) for each in versions]
            tester = item_tester([_by_products(examined, pooled)] if method == "pi" else testable, kind, advance)
            chosen = tester.named_anchors(_names(names, tester.candidates)) if strategy == "named" else strategy
            first = against_anchors(tester, testable[0], chosen, share, alpha, follow_ups)
            if by_wald := kind == "wald" and small.few_clusters and bool(first.anchors) and method != "pi":
                first.test_by_wald(first.tests)
            every = given_anchors(first, tester, testable)
        found = pooled_findings(every, by_wald)
        flags = flag({item: each.overall.p for item, each in found.tests.items()}, found.cells, adjust, alpha)
        estimates = [each.estimates for each in every if found.estimates and each.estimates]
        impact = pooled_impact(
            [impact_tables(each, largest, examined.terms, weak.reasons, flags) for each in estimates]
        )
        effects = pooled_sizes([size_table(*pair, examined.terms, weak.reasons) for pair in zip(every, versions)])
        free = final_effects(found, pooled, flags, anchor_free)

    items = item_table(found, flags, effects, follow_ups)
    items.loc[items["name"].isin(largest.held), "note"] = "its labelled or fixed DIF stays in, and is not tested"
    diagnoses = [*constant, *found.diagnoses, *weak.diagnoses(), *doubts, *found.failures()]
    diagnoses += largest.undecidable(flags.items) if strategy != "named" else []
    diagnoses += flags.outnumbered(largest) if anchor_free else []
    warn(diagnoses)
    screening = [
        (item, step, each.chisq, each.df, each.p)
        for step, tests in enumerate(found.screening, 1)
        for item, each in tests.items()
    ]
    settings = examined.settings | {"method": method, "test": kind, "strategy": strategy}
    settings |= {"n_imputations": len(versions)} if len(versions) > 1 else {}
    if gaps := covariate_gaps(largest.sample):
        settings["missing_covariates"] = list(gaps)
    settings |= {"priors": "left out"} if largest.model.has_priors else {}
    with_dif = pooled.with_dif(free) + flags.items
    return Dif(
        items=items,
        anchors=tuple(item for item in found.tests if item not in with_dif) if anchor_free else tuple(found.anchors),
        contrasts=contrast_table(found, flags),
        effects=effects,
        impact=impact.effects,
        levels=impact.levels,
        rivals=impact.rivals,
        implied=impact.implied,
        screening=pd.DataFrame(screening, columns=["name", "step", "chisq", "df", "p"]),
        _text=examined.final(pooled, free).text,
        _inputs=examined.inputs,
        settings=settings | {"adjust": adjust, "alpha": alpha, "scaled": method == "pi" or largest.scaling != "none"},
        _declared=tuple(item for item in largest.with_dif(largest.declared) if item not in flags.items),
        n_obs=largest.sample.n_obs,
        dropped=dict(largest.sample.dropped),
        diagnoses=tuple(diagnoses),
    )


def _by_products(examined: Examined, moderated: Candidates) -> Candidates:
    if isinstance(examined.table, Stack):
        raise not_pooled("the method of product indicators", "Use the method mnlfa or lms.")
    extend = functools.partial(examined.extend_with, moderated.sample.rows)
    return product_candidates(examined.model, examined.terms, moderated, extend)


def _names(anchors: Sequence[str], candidates: Candidates) -> list[str]:
    """`x1..x3` stands for the items between the two in the model, and any copy of an item for that item."""
    items, names = candidates.items, []
    first_of = {copy: name for name in items for copy in candidates.copies_of(name)}
    for text in anchors:
        first, _, last = (first_of.get(name, name) for name in text.partition(".."))
        between = items[items.index(first) : items.index(last) + 1] if first in items and last in items else []
        names += between or [first_of.get(text.strip("`"), text.strip("`"))]
    return names
