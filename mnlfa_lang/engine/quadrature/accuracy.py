"""Refines a likelihood's integration plan by checking against a finer one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mnlfa_lang.compiler.tuning import Difficulty, NodeCounts, PointCounts, Sizes, Tolerances
from mnlfa_lang.data.compression import Rows
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.mixture.likelihood import MixtureLikelihood
from mnlfa_lang.engine.mixture.refinement import refine_completions
from mnlfa_lang.engine.nested import accuracy as nested
from mnlfa_lang.engine.nested.likelihood import NestedLikelihood
from mnlfa_lang.engine.quadrature.difficulty import least_eigenvalue, max_discrimination, room_to_align
from mnlfa_lang.engine.quadrature.grid_sums import LOGLIKS
from mnlfa_lang.engine.quadrature.plans import (
    depth,
    has_enough_points,
    interpolates,
    is_deep,
    is_qmc,
    ladder_of,
    n_points,
    off_the_axes,
    tabulates,
    with_usual_points,
)

N_PROBES, PROBE = 4, 1e-3


class Refined(NamedTuple):
    """A likelihood on the plan that was chosen, its error, and whether that is within what is allowed."""

    likelihood: Likelihood
    error: float
    reached: bool


def allowed_error(likelihood: Likelihood) -> float:
    allowed = Tolerances.allowed * max(1.0, likelihood.n_obs / Tolerances.for_rows)
    sampled_on_request = is_qmc(likelihood) and likelihood.model.options.integration == "qmc"
    return allowed * Tolerances.deep_lenience if is_deep(likelihood) or sampled_on_request else allowed


def shortfall(loglik: Callable[[np.ndarray], float], vector: np.ndarray, root: np.ndarray) -> float:
    """How far below its maximum the log-likelihood is, from its slopes along a few mixtures of standard errors."""
    lines = np.random.default_rng(0).choice([-PROBE, PROBE], (N_PROBES, root.shape[1])) @ root.T
    rises = np.array([loglik(vector + line) - loglik(vector - line) for line in lines])
    return float(np.nan_to_num(np.mean((rises / (2 * PROBE)) ** 2) / 2, posinf=0.0))


def in_place_of_divergent(likelihood: Likelihood, vector: np.ndarray) -> Likelihood | None:
    """A plain grid, if interpolation is far from it here. An optimiser can climb that error without limit."""
    if is_qmc(likelihood) or not likelihood.plan.fine or likelihood.model.nesting:
        return None
    plain = likelihood.with_plan(items=max(likelihood.plan.items, NodeCounts.items[depth(likelihood)][0]), fine=0)
    rows = _rows_to_check(plain) or plain.rows
    gap = (likelihood.by_row(vector, rows, reuse=True) - plain.by_row(vector, rows)) @ rows.weights
    return plain if gap > Tolerances.hopeless * allowed_error(likelihood) else None


def sharpened(likelihood: Likelihood, vector: np.ndarray) -> Likelihood:
    """More of each person's nodes than accuracy asks for, if an item is steep and they are affordable."""
    plan = likelihood.plan
    affordable = plan.fine or (0 < depth(likelihood) < NodeCounts.deep and not is_qmc(likelihood))
    chosen_freely = not (likelihood.model.options.nodes or plan.shared or likelihood.model.nesting)
    if not (affordable and chosen_freely and max_discrimination(likelihood, vector) >= Difficulty.steep):
        return likelihood
    field = "fine" if plan.fine else "items"
    sharper, error = _climb(with_usual_points(likelihood), vector, field, Tolerances.nearly_flat)
    may_switch = plan.method == "aligned" and depth(likelihood) > 2 and likelihood.model.options.integration == "auto"
    if error > Tolerances.nearly_flat and may_switch:
        # A table can give a steep item far more nodes than any grid of three axes.
        sampled = likelihood.with_plan(method="qmc", items=PointCounts.usual, fine=NodeCounts.fine[1])
        return sharpened(sampled, vector) if tabulates(sampled) else sharper
    return sharper


def for_any_rows(likelihood: Likelihood, vector: np.ndarray, only_scores: bool = False) -> Likelihood:
    """On each person's own nodes, as scoring and a program need. After a shared grid, those are yet to be checked."""
    if depth(likelihood) == 1 and not likelihood.model.options.nodes:  # other rows can have answered fewer items
        likelihood = likelihood.with_plan(items=max(likelihood.plan.items, NodeCounts.items[1][0]))
    if not likelihood.plan.shared:
        return likelihood
    own, gentle = likelihood.with_plan(shared=None), max_discrimination(likelihood, vector) < Difficulty.gentle
    if only_scores and gentle and least_eigenvalue(likelihood, vector) > Difficulty.well_conditioned:
        return own
    return _refine_factors(own, vector, margin=5).likelihood


def refine(likelihood: Likelihood, vector: np.ndarray, margin: float = 1.0, searching: bool = False) -> Refined:
    """The coarsest plan from the present one up that is accurate enough here, by a `margin` for other values.

    Random errors hardly move a maximum, so while `searching` for one, fewer points serve.
    """
    found = _refine_factors(likelihood, vector, margin, searching)
    if not isinstance(found.likelihood, MixtureLikelihood):
        return found
    finer, error, reached = refine_completions(found.likelihood, vector, allowed_error(likelihood))
    return Refined(finer, found.error + error, found.reached and reached)


def _refine_factors(likelihood: Likelihood, vector: np.ndarray, margin: float, searching: bool = False) -> Refined:
    if likelihood.closed_form or (isinstance(likelihood, MixtureLikelihood) and likelihood.structure.closed_form):
        return Refined(likelihood, 0.0, True)
    if isinstance(likelihood, NestedLikelihood):
        return Refined(*nested.refine(likelihood, vector, allowed_error(likelihood), margin))
    if room_to_align(likelihood, vector) < 1:
        return _refine_factors(off_the_axes(likelihood), vector, margin, searching)
    if on_grid := likelihood.on_shared_grid(vector, LOGLIKS):
        return Refined(
            likelihood.with_plan(shared=on_grid.grid), on_grid.error, np.isfinite(on_grid.found.loglik).all()
        )
    likelihood = likelihood.with_plan(shared=None) if likelihood.plan.shared else likelihood
    allowed, total, options = allowed_error(likelihood), 0.0, likelihood.model.options
    if searching and is_qmc(likelihood):
        allowed *= PointCounts.lenience_in_search
    elif not has_enough_points(likelihood):
        likelihood = with_usual_points(likelihood)
    slope = max_discrimination(likelihood, vector)
    finer = likelihood.with_plan(fine=max(likelihood.plan.fine, NodeCounts.fine[1]))
    steep = slope > Difficulty.steep and interpolates(likelihood) and likelihood.plan.items < NodeCounts.fine[0]
    if steep and not likelihood.plan.fine:  # it may have left interpolation because that diverged
        steep = abs(finer.loglik(vector) - likelihood.loglik(vector)) < Tolerances.hopeless * allowed
    if slope > Difficulty.gentle and tabulates(likelihood) and not options.nodes:
        first = likelihood.with_plan(fine=max(likelihood.plan.fine, NodeCounts.fine[0]))
        enough, total = _climb(first, vector, "fine", allowed_error(likelihood) / 10)
        likelihood = likelihood if enough.plan == first.plan else enough
    if steep:
        # These nodes are cheap, and a steep item's likelihood is so flat that a small error makes a false maximum.
        likelihood, total = _climb(finer, vector, "fine", allowed / 10)
        if total > allowed / 10:
            return Refined(likelihood, total, False)
    fields = [field for field in ("products", "items") if len(ladder_of(likelihood, field)) > 1]
    for field in fields:
        share = allowed * Tolerances.safety / margin / len(fields)
        if field == "items" and is_qmc(likelihood):
            # Its check is against far more points, and its error changes little with the values.
            likelihood, error = _raise_points(
                likelihood, vector, max(allowed - total, allowed / 2), slope > Difficulty.runaway
            )
        else:
            likelihood, error = _climb(likelihood, vector, field, share, steep, slope > Difficulty.steep)
        total += error
    if total <= allowed or is_qmc(likelihood) or options.nodes:
        return Refined(likelihood, total, total <= allowed)
    # The posteriors may be too correlated for an aligned grid, or too far from normal for a deep one.
    movable = depth(likelihood) >= (2 if likelihood.plan.method == "aligned" else NodeCounts.deep)
    if options.integration == "auto" and movable and slope < Difficulty.runaway:
        other = off_the_axes(likelihood)
        # Where the trouble is a very steep item, another grid is slower and no better.
        if is_qmc(other) or _climb(other, vector, "items", np.inf)[1] < total:
            return _refine_factors(other, vector, margin, searching)
    return Refined(likelihood, total, False)


def _climb(
    likelihood: Likelihood, vector: np.ndarray, field: str, allowed: float, keep_fine: bool = False, steep: bool = True
) -> tuple[Likelihood, float]:
    """Up one field's ladder until the next rung changes the log-likelihood by no more than is allowed."""
    ladder, known, fragile = ladder_of(likelihood, field, keep_fine), None, False
    while True:
        plan, count = likelihood.plan, getattr(likelihood.plan, field)
        above = [rung for rung in ladder if getattr(rung, field) > count]
        finer = likelihood.with_plan(above[0]) if above else likelihood.with_plan(None, **{field: count + 2})
        rows = _rows_to_check(finer)
        coarse = likelihood.by_row(vector, rows, reuse=True) if known is None or rows else known
        known = finer.by_row(vector, rows)
        gaps = np.nan_to_num(known - coarse, nan=np.inf) * (rows or finer.rows).weights
        error, last = float(max(abs(gaps.sum()), np.linalg.norm(gaps))), len(above) < 2
        # An interpolation spoils the information about correlations long before the log-likelihood.
        # Against a plain grid, a steep item's gaps are that grid's own.
        comparable = bool(field != "products" and plan.fine and (finer.plan.fine or not steep))
        fragile = comparable and np.abs(known - coarse).max() > Tolerances.interpolated_row
        may_switch = depth(likelihood) >= NodeCounts.deep and likelihood.model.options.integration == "auto"
        plain_next = plan.fine and not finer.plan.fine  # it can succeed where interpolation diverges
        last |= may_switch and field == "items" and not plain_next and error > Tolerances.hopeless * allowed
        if (error <= allowed and not fragile) or last or likelihood.model.options.nodes:
            return likelihood, error
        likelihood = finer


def _raise_points(
    likelihood: Likelihood, vector: np.ndarray, allowed: float, runaway: bool
) -> tuple[Likelihood, float]:
    """To as many as should serve, if the error falls with their square root, and again until they do."""
    while True:
        count, error = likelihood.plan.items, _sampling_error(likelihood, vector)
        above = [each for each in PointCounts.counts if each > count]
        # More points would only follow a loading on its way to infinity, and slowly.
        in_vain = count >= PointCounts.most_for_runaway and runaway
        if error <= allowed or not above or in_vain or likelihood.model.options.nodes:
            return likelihood, error
        wanted = count * min((error / allowed) ** 2, PointCounts.finer)
        likelihood = likelihood.with_plan(items=next((each for each in above if each >= wanted), above[-1]))


def _sampling_error(likelihood: Likelihood, vector: np.ndarray) -> float:
    """The gap to other, more points, and at least what the rows' gaps come to if their signs are random."""
    finer = likelihood.with_plan(
        items=min(PointCounts.finer * likelihood.plan.items, PointCounts.most_to_check), seed=1
    )
    some = _rows_to_check(finer)
    gaps = finer.by_row(vector, some) - likelihood.by_row(vector, some, reuse=True)
    gaps = np.nan_to_num(gaps, nan=np.inf) * (some or finer.rows).weights
    total, spread = abs(gaps.sum()), np.linalg.norm(gaps)
    if some:  # a sample's random errors do not cancel as well as all rows' do
        total, spread = max(total - 2 * spread, 0.0), spread * np.sqrt(len(gaps) / likelihood.n_rows)
    return float(max(spread, total))


def _rows_to_check(likelihood: Likelihood) -> Rows | None:
    """A sample of the rows, or None if all can be afforded."""
    rows = likelihood.rows
    count = max(Sizes.min_rows_to_check, int(Sizes.points_to_check / max(n_points(likelihood), 1500)))
    if count >= len(rows.weights):
        return None
    # Evenly through the rows sorted by their total score, as the error is largest at the extremes.
    order = np.argsort(np.nansum(rows.responses[: len(likelihood.model.items)], axis=0), kind="stable")
    cumulative = np.cumsum(rows.weights[order])
    chosen = order[np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])]
    return rows.take(chosen)._replace(weights=np.full(count, cumulative[-1] / count))
