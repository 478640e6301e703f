"""The two simulation studies of Kolbe and Jorgensen (2019), printed as Markdown beside their Tables 2 and 5-8.

    python examples/kolbe_jorgensen.py --replications 500 --workers 2

Every method and choice of anchors sees the same data sets. As in the paper, p-values are not adjusted.
"""

import argparse
import contextlib
import functools
import itertools
import multiprocessing
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor

import numpy as np
import pandas as pd

import mnlfa_lang as mnlfa

MODEL = "trait =~ x1..x10"
ITEMS = [f"x{number}" for number in range(1, 11)]
WITH_DIF = {"x2": "uniform", "x3": "non-uniform", "x4": "both"}
FOCAL = {"small": (0.5, 0.55), "large": (0.8, 0.3)}  # the intercept and the loading of an item with DIF
CONDITIONS = list(itertools.product(FOCAL, (100, 200)))
ANCHORS = {"known": "x9,x10", "rank": "rank", "iterative": "iterative"}
METHODS = ["mnlfa", "lms", "pi"]
ALPHA = 0.05

# Each list follows CONDITIONS. Table 2: the risk of contamination, then its degree, in percent, for the lowest 20% of
# the ranks, the lowest 70% and the iterative procedure.
THEIR_CONTAMINATION = {
    "lms": [(1.46, 36.83, 73.05, 0.73, 5.26, 11.39), (0.13, 14.68, 43.52, 0.07, 2.10, 8.14),
            (0.12, 4.26, 26.04, 0.06, 0.61, 5.91), (0.95, 0.95, 20.90, 0.47, 0.14, 5.93)],
    "pi": [(2.00, 43.40, 75.30, 1.00, 6.20, 9.53), (0.30, 21.30, 43.70, 0.15, 3.04, 5.54),
           (0.20, 7.30, 11.00, 0.10, 1.04, 1.42), (0.00, 0.40, 0.20, 0.00, 0.06, 0.02)],
}  # fmt: skip
# Tables 5 to 8: the power for each item in WITH_DIF, then the Type I error; and Table 4's invalid results, in percent.
THEIR_DETECTION = {
    ("known", "lms"): [(.960, .341, .947, .129, 18.1), (.994, .672, .993, .197, 31.4),
                       (.977, .834, .966, .133, 18.0), (.991, .825, .982, .200, 32.5)],
    ("known", "pi"): [(.995, .218, .994, .068, 0), (1, .493, 1, .047, 0),
                      (1, .839, 1, .069, 0), (1, .996, 1, .049, 0)],
    ("rank", "lms"): [(.963, .367, .949, .105, 19.7), (.997, .696, .997, .247, 26.4),
                      (.969, .859, .963, .106, 18.3), (.992, .834, .997, .231, 28.9)],
    ("rank", "pi"): [(.979, .156, .977, .026, 0), (1, .414, 1, .035, 0),
                     (.998, .825, .999, .041, 0), (1, .997, 1, .032, 0)],
}  # fmt: skip

Studies = dict[tuple[str, str, str, int], mnlfa.Study]  # by anchors, method, size of DIF and n


def draw(size: str, n: int, seed: int) -> pd.DataFrame:
    """n people in each group. The focal group's trait has mean -0.5 and variance 0.7."""
    rng, focal = np.random.default_rng(seed), np.repeat([0, 1], n)[:, None]
    intercepts = np.where(focal & np.isin(ITEMS, ["x2", "x4"]), FOCAL[size][0], 0.0)
    loadings = np.where(focal & np.isin(ITEMS, ["x3", "x4"]), FOCAL[size][1], 0.8)
    trait = rng.normal(-0.5 * focal, np.sqrt(np.where(focal, 0.7, 1.0)))
    responses = intercepts + loadings * trait + np.sqrt(1 - loadings**2) * rng.normal(size=loadings.shape)
    return pd.DataFrame(responses, columns=ITEMS).assign(focal=focal[:, 0])


def analyse(anchors: str, method: str, data: pd.DataFrame) -> pd.DataFrame:
    """A row for each item. A replication fails if any of its tests did, those that chose the anchors included."""
    options = {"se": "robust"} if method == "lms" else {}  # as in the paper; product indicators are always scaled
    with warnings.catch_warnings(action="ignore", category=mnlfa.FitWarning):
        found = mnlfa.dif(MODEL, data, "focal", ANCHORS[anchors], method=method, follow_ups=False, **options)
    if not found.trustworthy or found.screening["p"].isna().any():
        raise mnlfa.MnlfaError("a test could not be computed")
    items = pd.DataFrame({"name": ITEMS, "p": found.items["p"]}, index=ITEMS)
    return items.assign(
        anchor=items["name"].isin(found.anchors),
        lowest_70=items["name"].isin(found.screening.sort_values("chisq")["name"][:7]),
        dif=items["name"].isin(WITH_DIF),
    )


def run(anchors: Sequence[str], methods: Sequence[str], replications: int, executor: Executor | None) -> Studies:
    return {
        (choice, method, *condition): mnlfa.monte_carlo(
            functools.partial(draw, *condition),
            functools.partial(analyse, choice, method),
            replications,
            seed,
            executor,
        )
        for choice, method, (seed, condition) in itertools.product(anchors, methods, enumerate(CONDITIONS, 1))
    }


def contamination(study: mnlfa.Study, column: str) -> tuple[float, float]:
    """The percentage of anchor sets with a DIF item, and the mean percentage of DIF items in a set."""
    shares = study.results[study.results[column]].groupby("replication")["dif"].mean()
    return 100 * (shares > 0).mean(), 100 * shares.mean()


def detection(studies: Iterable[mnlfa.Study]) -> list[float]:
    """Power, in which a DIF item taken as an anchor is a miss; Type I error by tested item and by family; failures."""
    studies = list(studies)
    rows = pd.concat([study.results for study in studies]).assign(flagged=lambda rows: rows["p"] < ALPHA)
    clean = rows[~rows["dif"] & ~rows["anchor"]]
    return [
        *(rows["flagged"][rows["name"] == item].mean() for item in WITH_DIF),
        clean["flagged"].mean(),
        clean.groupby("seed")["flagged"].any().mean(),
        100 * sum(study.n_failed for study in studies) / sum(study.replications for study in studies),
    ]


def beside(ours: float, theirs: float | None, digits: int) -> str:
    return f"{ours:.{digits}f}" + ("" if theirs is None else f" ({theirs:.{digits}f})")


def table(title: str, head: list[str], rows: list[list[str]]) -> str:
    lines = [["Method", "DIF", "n", *head], ["---"] * (len(head) + 3), *rows]
    return "\n".join([f"### {title}", "", *(f"| {' | '.join(line)} |" for line in lines), ""])


def contamination_table(studies: Studies, methods: Sequence[str]) -> str:
    sets, rows = [("rank", "anchor"), ("rank", "lowest_70"), ("iterative", "anchor")], []
    for method, (at, (size, n)) in itertools.product(methods, enumerate(CONDITIONS)):
        risks, degrees = zip(*(contamination(studies[choice, method, size, n], column) for choice, column in sets))
        theirs = THEIR_CONTAMINATION[method][at] if method in THEIR_CONTAMINATION else [None] * 6
        rows.append([method, size, str(n), *(beside(*pair, 1) for pair in zip(risks + degrees, theirs))])
    head = [f"{measure}, {name}" for measure in ("Risk", "Degree") for name in ("rank 20%", "rank 70%", "iterative")]
    return table("Contamination of the anchors, in percent (their Table 2)", head, rows)


def detection_table(studies: Studies, anchors: str, methods: Sequence[str]) -> str:
    rows, digits = [], (3, 3, 3, 3, 3, 1)
    for method in methods:
        own = [studies[anchors, method, *condition] for condition in CONDITIONS]
        for at, (size, n) in enumerate(CONDITIONS):
            *rates, invalid = THEIR_DETECTION[anchors, method][at] if method != "mnlfa" else [None] * 5
            rows.append([method, size, str(n), *map(beside, detection([own[at]]), [*rates, None, invalid], digits)])
        rows.append([method, "all", "", *map(beside, detection(own), [None] * 6, digits)])
    head = [*(f"Power, {kind}" for kind in WITH_DIF.values()), "Type I, by item", "Type I, by family", "Failed, %"]
    titles = {"known": "Known anchors (their Tables 5 and 6)", "rank": "Rank-based anchors (their Tables 7 and 8)"}
    return table(titles[anchors], head, rows)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replications", type=int, default=500, help="in each condition (default: 500)")
    parser.add_argument("--workers", type=int, default=1, help="processes (default: 1)")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--anchors", nargs="+", choices=list(ANCHORS), default=list(ANCHORS))
    given = parser.parse_args(arguments)
    if "iterative" in given.anchors and "rank" not in given.anchors:
        parser.error("the iterative anchors are tabled beside the rank-based ones, so add rank")
    spawn = multiprocessing.get_context("spawn")  # JAX cannot be forked
    with ProcessPoolExecutor(given.workers, spawn) if given.workers > 1 else contextlib.nullcontext() as executor:
        studies = run(given.anchors, given.methods, given.replications, executor)

    print(f"{given.replications} replications in each condition. The paper's figures are in parentheses.\n")
    if "iterative" in given.anchors:
        print(contamination_table(studies, given.methods))
    for anchors in ("known", "rank"):
        if anchors in given.anchors:
            print(detection_table(studies, anchors, given.methods))


if __name__ == "__main__":
    main()
