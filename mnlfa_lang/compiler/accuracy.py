"""Chooses the number of nodes by checking against a finer grid."""

from typing import NamedTuple

import numpy as np

from mnlfa_lang.compiler.likelihood import Likelihood
from mnlfa_lang.compiler.runtime import Nodes
from mnlfa_lang.compiler.steepness import least_spread, steepest
from mnlfa_lang.data.compression import Rows
from mnlfa_lang.errors import OptionError

# Nodes a dimension, by how many integrals are nested. The last of a ladder serves only to check the one before it.
LADDERS = {
    1: (21, 31, 45, 65, 95, 141, 201),
    2: (21, 31, 45, 65, 95),
    3: (11, 15, 21, 29, 39),
    4: (7, 9, 11, 15, 19),
    5: (7, 9, 11, 13),
}
# Cheaper first steps where each item is on one axis of a deep aligned grid: these nodes carry only the correlations.
# With strong correlations a plain grid soon does better, so the ladder goes on without them, unless an item is steep.
INTERPOLATED = {4: (7,), 5: (5, 6, 7)}
FINE_NODES = (15, 45, 121, 201)  # the items' own nodes there; raised only for a steep item
_FINE_LADDER = [{"fine": count} for count in FINE_NODES]
STEEP = 4.0  # logits for each SD of a factor, below which 15 nodes are ample
GENTLE = 3.0  # below which the first nodes serve for scores unchecked
SHARP = 2e-4  # the error that leaves a nearly flat likelihood its curvature
FRAGILE = 2e-4  # in one row's log-likelihood; the information's relative error can be 300 times as large
RUNAWAY = 8.0  # past this, no other kind of grid does better
ROUGH_NODES, ROUGH_INTERPOLATED = {2: 9, 3: 7, 4: 5, 5: 4}, {4: 4, 5: 3}
WORTH_ROUGHING, WORTH_ROUGHING_INTERPOLATED = 3e6, 8e6  # points times rows
QMC_POINTS = (1024, 4096)
QMC_LENIENCE = 4  # halving its error takes four times the work, so it is reported and not chased
QMC_REPLICATES = 4
PRODUCT_LADDERS = {1: (9, 15, 25, 45, 75, 121), 2: (7, 11, 17, 25, 35), 3: (5, 7, 11, 15)}
MAX_POINTS = 500_000
POINTS_TO_CHECK = 3e7  # beyond this many points times rows, check a sample of the rows
MIN_ROWS_TO_CHECK = 200
DEEP = 4  # dimensions
HOPELESS = 30  # times the allowed error, which no affordable deep grid makes up
N_PROBES, PROBE = 4, 1e-3
SAFETY = 0.7  # the finer grid has an error of its own


class Accuracy(NamedTuple):
    likelihood: Likelihood
    error: float
    reached: bool


def depth(likelihood: Likelihood) -> int:
    """How many integrals are nested for the items."""
    quadrature = likelihood.structure.quadrature
    return quadrature.depth if quadrature and likelihood.layout.integrated else 0


def is_qmc(likelihood: Likelihood) -> bool:
    return bool(likelihood.structure.quadrature and likelihood.structure.quadrature.method == "qmc")


def is_deep(likelihood: Likelihood) -> bool:
    return max(len(likelihood.layout.integrated), depth(likelihood)) + likelihood.structure.n_conditioned >= DEEP


def allowed_error(likelihood: Likelihood) -> float:
    return 0.01 * max(1.0, likelihood.sample.n_obs / 5000) * (10 if is_deep(likelihood) else 1)


def shortfall(likelihood: Likelihood, vector: np.ndarray, root: np.ndarray) -> float:
    """How far below its maximum the log-likelihood is, from its slopes along a few mixtures of standard errors."""
    lines = np.random.default_rng(0).choice([-PROBE, PROBE], (N_PROBES, root.shape[1])) @ root.T
    rises = np.array([likelihood.loglik(vector + line) - likelihood.loglik(vector - line) for line in lines])
    return float(np.nan_to_num(np.mean((rises / (2 * PROBE)) ** 2) / 2, posinf=0.0))


def _interpolates(likelihood: Likelihood) -> bool:
    quadrature = likelihood.structure.quadrature
    one_axis_each = quadrature and quadrature.method == "aligned" and all(each.sites for each in quadrature.sets)
    return bool(one_axis_each) and depth(likelihood) in INTERPOLATED and not likelihood.model.options.nodes


def _ladders(likelihood: Likelihood, steep: bool = False) -> dict[str, list[dict[str, int]]]:
    """For each of the two integrals, the steps by which its nodes can be raised."""
    nested = depth(likelihood)
    items = [{"items": count, "fine": 0} for count in (QMC_POINTS if is_qmc(likelihood) else LADDERS.get(nested, (1,)))]
    if _interpolates(likelihood):
        fine = max(likelihood.nodes.fine, FINE_NODES[0])
        later = [{"items": count, "fine": fine * (steep and count < FINE_NODES[0])} for count in LADDERS[nested][1:]]
        items = [{"items": count, "fine": fine} for count in INTERPOLATED[nested]] + later
    products = PRODUCT_LADDERS.get(likelihood.structure.n_conditioned, (0,))
    return {"products": [{"products": count} for count in products], "items": items}


def n_points(likelihood: Likelihood) -> int:
    inner = likelihood.nodes.items ** (1 if is_qmc(likelihood) else depth(likelihood))
    return inner * max(likelihood.nodes.products, 1) ** likelihood.structure.n_conditioned


def with_first_nodes(likelihood: Likelihood) -> Likelihood:
    ladders, given = _ladders(likelihood), likelihood.model.options.nodes
    first = Nodes(**ladders["items"][0], **ladders["products"][0])
    if not given:
        return likelihood.with_nodes(first)
    nodes = Nodes(items=given if depth(likelihood) else 1, products=given if first.products else 0)
    chosen = likelihood.with_nodes(nodes)
    too_many = n_points(chosen) > MAX_POINTS or (given > LADDERS[1][-1] and not is_qmc(chosen))
    if (given < 3 or too_many) and not likelihood.structure.closed_form:
        remedy = f"Use 3 to {LADDERS[1][-1]} nodes a dimension and at most {MAX_POINTS:,} points, or leave it out."
        raise OptionError(f"this model cannot be integrated with {given} nodes", remedy)
    return chosen


def with_rough_nodes(likelihood: Likelihood) -> Likelihood:
    """A cheaper grid for the first steps, where it saves more time than compiling it takes."""
    nodes, work = likelihood.nodes, n_points(likelihood) * len(likelihood.rows.weights)
    if work < (WORTH_ROUGHING_INTERPOLATED if nodes.fine else WORTH_ROUGHING) or depth(likelihood) < 2:
        return likelihood
    rough = 128 if is_qmc(likelihood) else (ROUGH_INTERPOLATED if nodes.fine else ROUGH_NODES)[depth(likelihood)]
    return likelihood.with_nodes(nodes._replace(items=min(rough, nodes.items), fine=min(9, nodes.fine)))


def in_place_of_divergent(likelihood: Likelihood, vector: np.ndarray) -> Likelihood | None:
    """A plain grid, if interpolation is far from it here. An optimiser can climb that error without limit."""
    if not likelihood.nodes.fine:
        return None
    plain = likelihood.with_nodes(
        Nodes(max(likelihood.nodes.items, LADDERS[depth(likelihood)][0]), 0, likelihood.nodes.products)
    )
    rows = _rows_to_check(plain)
    gap = (likelihood.by_row(vector, rows, reuse=True) - plain.by_row(vector, rows)) @ rows.weights
    return plain if gap > HOPELESS * allowed_error(likelihood) else None


def sharpened(likelihood: Likelihood, vector: np.ndarray) -> Likelihood:
    """More nodes than accuracy asks for, if an item is steep and they are affordable."""
    if likelihood.model.options.nodes or steepest(likelihood, vector) < STEEP:
        return likelihood
    if likelihood.nodes.fine:
        return _climb(likelihood, vector, "fine", _FINE_LADDER, SHARP)[0]
    if 0 < depth(likelihood) < DEEP and not is_qmc(likelihood):
        return _climb(likelihood, vector, "items", _ladders(likelihood)["items"], SHARP)[0]
    return likelihood


def for_any_rows(likelihood: Likelihood, vector: np.ndarray, only_scores: bool = False) -> Likelihood:
    """On each person's own nodes, as scoring and a program need. After a shared grid, those are yet to be checked."""
    if not likelihood.shared_grid:
        return likelihood.adaptive()
    gentle = steepest(likelihood, vector) < GENTLE and least_spread(likelihood, vector) > 0.1
    return (
        likelihood.adaptive() if gentle and only_scores else refine(likelihood.adaptive(), vector, margin=5).likelihood
    )


def refine(likelihood: Likelihood, vector: np.ndarray, margin: float = 1.0) -> Accuracy:
    """The coarsest grid from the present one up that is accurate enough here, by a `margin` for other values."""
    if likelihood.structure.closed_form:
        return Accuracy(likelihood, 0.0, True)
    if likelihood.shared_grid and likelihood.is_on_shared_grid(vector):
        return Accuracy(likelihood, likelihood.shared_grid.error, True)
    allowed, total = allowed_error(likelihood), 0.0
    slope = steepest(likelihood, vector)
    finer = likelihood.with_nodes(likelihood.nodes._replace(fine=max(likelihood.nodes.fine, FINE_NODES[1])))
    steep = slope > STEEP and _interpolates(likelihood) and likelihood.nodes.items < FINE_NODES[0]
    if steep and not likelihood.nodes.fine:  # it may have left interpolation because that diverged
        steep = abs(finer.loglik(vector) - likelihood.loglik(vector)) < HOPELESS * allowed
    if steep:
        # These nodes are cheap, and a steep item's likelihood is so flat that a small error makes a false maximum.
        likelihood, total = _climb(finer, vector, "fine", _FINE_LADDER, allowed / 10)
        if total > allowed / 10:
            return Accuracy(likelihood, total, False)
    for field, ladder in _ladders(likelihood, steep).items():
        if len(ladder) > 1:
            share = allowed * SAFETY / margin / (2 if likelihood.structure.n_conditioned and depth(likelihood) else 1)
            likelihood, error = _climb(likelihood, vector, field, ladder, share, steep=slope > STEEP)
            total += error
    if total <= allowed or is_qmc(likelihood) or likelihood.model.options.nodes:
        return Accuracy(likelihood, total, total <= allowed or is_qmc(likelihood))
    quadrature = likelihood.structure.quadrature
    if likelihood.model.options.integration == "auto" and quadrature and depth(likelihood) > 1 and slope < RUNAWAY:
        # The posteriors are too correlated for an aligned grid, or too far from normal for a deep one.
        rotate = quadrature.method == "aligned" and quadrature.n_axes < DEEP
        if rotate or depth(likelihood) >= DEEP:
            other = Likelihood(likelihood.model, likelihood.sample, "rotated" if rotate else "qmc")
            other = with_first_nodes(other)
            # Where the trouble is a very steep item, another grid is slower and no better.
            if not rotate or _climb(other, vector, "items", _ladders(other)["items"], np.inf)[1] < total:
                return refine(other, vector, margin)
    return Accuracy(likelihood, total, False)


def _climb(
    likelihood: Likelihood,
    vector: np.ndarray,
    field: str,
    ladder: list[dict[str, int]],
    allowed: float,
    steep: bool = True,
) -> tuple[Likelihood, float]:
    """Up one ladder until the next step changes the log-likelihood by no more than is allowed."""
    known, fragile = None, False
    while True:
        count = getattr(likelihood.nodes, field)
        above = [step for step in ladder if step[field] > count]
        finer = likelihood.with_nodes(likelihood.nodes._replace(**(above[0] if above else {field: count + 2})))
        if field == "items" and is_qmc(likelihood):
            error = _qmc_error(likelihood, vector)
            last = not above or error <= QMC_LENIENCE * allowed
        else:
            rows = _rows_to_check(finer)
            coarse = (
                known if known is not None and rows is likelihood.rows else likelihood.by_row(vector, rows, reuse=True)
            )
            known = finer.by_row(vector, rows)
            gaps = np.nan_to_num(known - coarse, nan=np.inf) * rows.weights
            error, last = float(max(abs(gaps.sum()), np.linalg.norm(gaps))), len(above) < 2
            # An interpolation spoils the information about correlations long before the log-likelihood.
            # Against a plain grid, a steep item's gaps are that grid's own.
            comparable = bool(field != "products" and likelihood.nodes.fine and (finer.nodes.fine or not steep))
            fragile = comparable and np.abs(known - coarse).max() > FRAGILE
            may_switch = depth(likelihood) >= DEEP and likelihood.model.options.integration == "auto"
            plain_next = likelihood.nodes.fine and not finer.nodes.fine  # it can succeed where interpolation diverges
            last |= may_switch and field == "items" and not plain_next and error > HOPELESS * allowed
        if (error <= allowed and not fragile) or last or likelihood.model.options.nodes:
            return likelihood, error
        likelihood = finer


def _rows_to_check(likelihood: Likelihood) -> Rows:
    rows = likelihood.rows
    count = max(MIN_ROWS_TO_CHECK, int(POINTS_TO_CHECK / max(n_points(likelihood), 1500)))
    if count >= len(rows.weights):
        return rows
    # Evenly through the rows sorted by their total score, as the error is largest at the extremes.
    order = np.argsort(np.nansum(rows.responses, axis=0), kind="stable")
    cumulative = np.cumsum(rows.weights[order])
    chosen = order[np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])]
    return rows.take(chosen)._replace(weights=np.full(count, cumulative[-1] / count))


def _qmc_error(likelihood: Likelihood, vector: np.ndarray) -> float:
    """The SD of the log-likelihood over independent scramblings."""
    scramblings = (likelihood.with_nodes(likelihood.nodes._replace(seed=seed)) for seed in range(QMC_REPLICATES))
    return float(np.std([each.by_row(vector, each.rows) @ each.rows.weights for each in scramblings], ddof=1))


def describe(likelihood: Likelihood) -> str:
    layout, nodes, quadrature = likelihood.layout, likelihood.nodes, likelihood.structure.quadrature
    parts = []
    if (grid := likelihood.shared_grid) and grid.serves:
        parts.append(f"an even grid of {grid.n_nodes} nodes" + " on each of 2 axes" * (len(grid.axes) == 2))
    elif quadrature and is_qmc(likelihood):
        parts.append(f"quasi-Monte Carlo over {quadrature.n_axes} dimensions, {nodes.items} points")
    elif quadrature and depth(likelihood):
        parts.append(f"adaptive quadrature, {nodes.items} nodes")
        if quadrature.depth < quadrature.n_axes:
            parts[0] += f", {len(layout.integrated)} dimensions reduced to {quadrature.depth}"
        elif quadrature.depth > 1:
            parts[0] += f" on each of {quadrature.depth} {quadrature.method} axes"
    if layout.conditioned:
        parts.append(f"adaptive quadrature over {' and '.join(layout.conditioned)} (LMS), {nodes.products} nodes")
    return "; ".join(parts) or "closed form"
