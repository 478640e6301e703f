"""Testing each item for DIF, in one call."""

import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.dif.candidates import Candidates, moderated_candidates
from mnlfa_lang.analysis.dif.effect_sizes import COLUMNS, effect_sizes
from mnlfa_lang.analysis.dif.item_tests import STRATEGIES, ItemTester, ItemTests, adjusted
from mnlfa_lang.analysis.dif.product_indicators import product_candidates
from mnlfa_lang.analysis.population import describe_population
from mnlfa_lang.api.examined import Examined
from mnlfa_lang.engine.runtime.runner import computing
from mnlfa_lang.errors import Diagnosis, DiagnosisKind, FitWarning, listing, located
from mnlfa_lang.inference.nested_tests import KINDS, Kind, has_failed
from mnlfa_lang.inference.statistics import Test
from mnlfa_lang.inference.submodels import Submodel
from mnlfa_lang.ir.arguments import check_choice, check_proportion, split_commas
from mnlfa_lang.ir.reading import ModelText
from mnlfa_lang.progress import progress
from mnlfa_lang.results.dif import Dif

METHODS = ("mnlfa", "lms", "pi")
ADJUSTMENTS = ("bh", "holm")


def dif(
    model: ModelText,
    data: Any = None,
    by: str | Sequence[str] | None = None,
    anchors: str | Sequence[str] = "rank",
    test: str = "lrt",
    method: str = "mnlfa",
    adjust: str = "bh",
    alpha: float = 0.05,
    anchor_share: float = 0.2,
    follow_ups: bool = True,
    **options: Any,
) -> Dif:
    """Test each item's intercept and loadings for DIF on the terms in `by` (by default the model's covariates).

    `anchors` are item names, "rank", "iterative" or "others"; `test` is "lrt", "score" or "wald"; `method` is
    "mnlfa", "lms" or "pi"; `adjust` is "bh" or "holm". An item is flagged if its adjusted p is below `alpha`.
    """
    for name, value, choices in (("test", test, KINDS), ("method", method, METHODS), ("adjust", adjust, ADJUSTMENTS)):
        check_choice(name, value, choices)
    check_proportion("alpha", alpha, 0.05)
    check_proportion("anchor_share", anchor_share, 0.2)
    anchors = split_commas(anchors, "anchors")
    strategy = anchors[0] if len(anchors) == 1 and anchors[0] in STRATEGIES else "named"
    examined = Examined(model, data, by, options)

    with located(examined.tree.source), computing(), progress("Testing items") as advance:
        moderated = candidates = moderated_candidates(
            examined.model, examined.terms, examined.extend, variances=method == "mnlfa"
        )
        if method == "pi":
            extend = functools.partial(examined.extend_with, moderated.sample.rows)
            candidates = product_candidates(examined.model, examined.terms, moderated, extend)
        tester = ItemTester(candidates, cast(Kind, test), advance)
        chosen = tester.named_anchors(_names(anchors, candidates)) if strategy == "named" else []
        # No baseline is reported, so it does not matter where that lies.
        diagnoses = [
            d
            for d in tester.models.fitted.solution.diagnoses
            if d.untrustworthy or d.kind != DiagnosisKind.FAR_BASELINE
        ]
        tests: dict[str, ItemTests] = {}
        rounds: list[dict[str, Test]] = []
        effects = pd.DataFrame(columns=COLUMNS)
        if tester.base.converged:
            if strategy in ("rank", "iterative"):
                chosen, rounds = (
                    tester.rank_anchors(anchor_share) if strategy == "rank" else tester.iterative_anchors(alpha)
                )
            near = tester.against(chosen) if chosen else tester.base
            for item in (item for item in candidates.items if item not in chosen):
                overall = tester.overall(item, near)
                tests[item] = tester.follow_up(item, near, overall) if follow_ups else ItemTests(overall, None, None)
            diagnoses += tester.doubts(chosen, near) if rounds else []
            # Product indicators have no item curves, so their effect sizes are those of the model they stand for.
            tester = tester if candidates is moderated else ItemTester(moderated, "lrt", advance)
            effects = _effect_sizes(tester, chosen, examined)

    items = _item_table(tests, effects, adjust, alpha)
    free = tester.base.free
    for item in items[items["flagged"]].sort_values("p")["name"]:
        if chosen or tester.can_free(item, free):  # against all the others, every item can be flagged
            free |= tester.effects[item]
    diagnoses += _failures(tests, rounds)
    diagnoses += candidates.undecidable(list(items["name"][items["flagged"]])) if strategy != "named" else []
    items.loc[items["name"].isin(moderated.held), "note"] = "its labelled or fixed DIF stays in, and is not tested"
    for diagnosis in diagnoses:
        warnings.warn(diagnosis.render(), FitWarning, stacklevel=2)
    screening = [
        (item, step, each.chisq, each.df, each.p)
        for step, found in enumerate(rounds, 1)
        for item, each in found.items()
    ]
    settings = {"by": [term.text for term in examined.terms], "method": method, "test": test, "strategy": strategy}
    return Dif(
        items=items,
        anchors=tuple(chosen),
        effects=effects,
        screening=pd.DataFrame(screening, columns=["name", "step", "chisq", "df", "p"]),
        **examined.written(moderated.statements(free)),
        settings=settings | {"adjust": adjust, "alpha": alpha, "scaled": candidates.scaling != "none"},
        n_obs=moderated.sample.n_obs,
        dropped=dict(moderated.sample.dropped),
        diagnoses=tuple(diagnoses),
    )


def _failures(tests: dict[str, ItemTests], rounds: list[dict[str, Test]]) -> Iterator[Diagnosis]:
    """Only an item's own overall test is essential."""
    stages = {
        "test": [(item, found.overall) for item, found in tests.items()],
        "follow-up": [
            (item, each) for item, found in tests.items() for each in found[1:] if each and found.overall.p >= 0
        ],
        "test in the choice of anchors": [pair for found in rounds for pair in found.items()],
    }
    for stage, pairs in stages.items():
        if failed := {item: test.note for item, test in pairs if has_failed(test)}:
            cause = f"there is no {stage} for {listing(failed)}, as {next(iter(failed.values()))}"
            remedy = "Use fewer terms, more anchors, or another test."
            yield Diagnosis("not tested", cause, remedy, untrustworthy=stage == "test")


def _names(anchors: Sequence[str], candidates: Candidates) -> list[str]:
    """`x1..x3` stands for the items between the two in the model."""
    items, names = candidates.items, []
    for text in anchors:
        first, _, last = text.partition("..")
        between = items[items.index(first) : items.index(last) + 1] if first in items and last in items else []
        names += between or [text.strip("`")]
    return names


def _effect_sizes(tester: ItemTester, anchors: Sequence[str], examined: Examined) -> pd.DataFrame:
    candidates, sample = tester.candidates, tester.candidates.sample
    near: Submodel = tester.against(anchors) if anchors else tester.base
    fits = {item: near if anchors else tester.freeing([item], near) for item in candidates.items}
    found = effect_sizes(
        tester.models.parameters,
        {item: fit.vector for item, fit in fits.items()},
        candidates.indicators,
        list(dict.fromkeys(name for term in examined.terms for name in term.covariates)),
        describe_population(sample.covariates, sample.population_weights),
    )
    if failed := [item for item, fit in fits.items() if not fit.converged]:
        found.loc[found["name"].isin(failed) | (found["kind"] != "item"), COLUMNS[3:]] = np.nan
    return found[~found["name"].isin(anchors)].reset_index(drop=True)


def _item_table(tests: dict[str, ItemTests], effects: pd.DataFrame, adjust: str, alpha: float) -> pd.DataFrame:
    def numbers(kind: str, prefix: str) -> dict[str, Any]:
        found = [getattr(each, kind) for each in tests.values()]
        columns = {f"{prefix}{name}": [getattr(each, name) for each in found if each] for name in ("chisq", "df", "p")}
        return columns if all(found) else {}

    columns = {"name": list(tests), **numbers("overall", "")}
    columns["p_adjusted"] = adjusted(np.array(columns["p"], float), adjust)
    columns["flagged"] = columns["p_adjusted"] < alpha
    columns |= numbers("uniform", "uniform_") | numbers("nonuniform", "nonuniform_")
    by_size = effects[effects["kind"] == "item"].sort_values("d_macs", ascending=False, kind="stable")
    largest = by_size.drop_duplicates("name").set_index("name").reindex(list(tests))
    columns |= {name: largest[name].to_numpy() for name in COLUMNS[2:]}
    return pd.DataFrame(columns | {"note": [each.overall.note for each in tests.values()]}, index=list(tests))
