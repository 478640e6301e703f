"""The integration plans that a likelihood can take: their ladders, the first and the rough one, and their names."""

import numpy as np

from mnlfa_lang.compiler.plan import EvenGrid, IntegrationPlan
from mnlfa_lang.compiler.tuning import NodeCounts, PointCounts, SharedGrids
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.mixture.likelihood import MixtureLikelihood
from mnlfa_lang.engine.mixture.refinement import describe_completions
from mnlfa_lang.engine.nested import accuracy as nested
from mnlfa_lang.engine.nested.likelihood import NestedLikelihood
from mnlfa_lang.engine.quadrature.grid_sums import LOGLIKS
from mnlfa_lang.engine.quadrature.shared_grid import even_nodes
from mnlfa_lang.errors import OptionError
from mnlfa_lang.ir.validation import unit_effects


def depth(likelihood: Likelihood) -> int:
    """How many integrals are nested for the items of independent rows."""
    quadrature = likelihood.structure.quadrature
    return quadrature.depth if quadrature and likelihood.layout.integrated and not likelihood.model.nesting else 0


def is_qmc(likelihood: Likelihood) -> bool:
    return likelihood.plan.method == "qmc"


def is_deep(likelihood: Likelihood) -> bool:
    dimensions = max(len(likelihood.layout.integrated), depth(likelihood)) + likelihood.structure.n_conditioned
    dimensions += len(unit_effects(likelihood.model)) if likelihood.plan.units else 0
    return dimensions >= NodeCounts.deep


def is_dense(likelihood: Likelihood) -> bool:
    """Whether items are evaluated at every point of a fine grid in three or more dimensions."""
    return likelihood.plan.method == "rotated" and depth(likelihood) > 2 and n_points(likelihood) > NodeCounts.dense


def interpolates(likelihood: Likelihood) -> bool:
    quadrature = likelihood.structure.quadrature
    one_axis_each = quadrature and quadrature.method == "aligned" and all(each.sites for each in quadrature.sets)
    return bool(one_axis_each) and depth(likelihood) in NodeCounts.interpolated and not likelihood.model.options.nodes


def tabulates(likelihood: Likelihood) -> bool:
    quadrature = likelihood.structure.quadrature
    return bool(quadrature and is_qmc(likelihood) and any(each.sites for each in quadrature.sets))


def _is_long_test(likelihood: Likelihood) -> bool:
    structure = likelihood.structure
    if not (structure.quadrature and structure.quadrature.n_axes == 1) or structure.n_conditioned:
        return False
    responses = likelihood.persons.responses[len(structure.gaussian.observed) :]
    return bool(
        np.median((~np.isnan(responses[:, :: 1 + responses.shape[1] // 200])).sum(axis=0)) >= NodeCounts.long_test
    )


def ladder_of(likelihood: Likelihood, field: str, steep: bool = False) -> list[IntegrationPlan]:
    """The plans by which one field of the present one can be raised."""
    plan, n_nested = likelihood.plan, depth(likelihood)
    if field == "fine":
        return [plan._replace(fine=count) for count in NodeCounts.fine]
    if field == "products":
        return [plan._replace(products=n) for n in NodeCounts.products.get(likelihood.structure.n_conditioned, (0,))]
    counts = PointCounts.counts if is_qmc(likelihood) else NodeCounts.items.get(n_nested, (1,))
    counts = (*NodeCounts.long_rungs, *counts) if _is_long_test(likelihood) else counts
    if not interpolates(likelihood):
        return [plan._replace(items=count, fine=0) for count in counts]
    fine = max(plan.fine, NodeCounts.fine[0])
    later = [plan._replace(items=count, fine=fine * (steep and count < NodeCounts.fine[0])) for count in counts[1:]]
    return [plan._replace(items=count, fine=fine) for count in NodeCounts.interpolated[n_nested]] + later


def has_enough_points(likelihood: Likelihood) -> bool:
    """For the information, which no check of the log-likelihood covers. The fewest serve items of one factor each."""
    quadrature, plan = likelihood.structure.quadrature, likelihood.plan
    if not quadrature or not is_qmc(likelihood) or likelihood.model.options.nodes or plan.items >= PointCounts.usual:
        return True
    return all(each.sites for each in quadrature.sets) and quadrature.n_axes <= PointCounts.axes_for_fewest


def n_points(likelihood: Likelihood) -> int:
    inner = likelihood.plan.items ** (1 if is_qmc(likelihood) else depth(likelihood))
    return inner * max(likelihood.plan.products, 1) ** likelihood.structure.n_conditioned


def with_first_nodes(likelihood: Likelihood) -> Likelihood:
    """On the first rung of every ladder, or on the nodes that the model's options give."""
    if isinstance(likelihood, NestedLikelihood):
        return nested.with_first_nodes(likelihood)
    given, most = likelihood.model.options.nodes, NodeCounts.items[1][-1]
    first = ladder_of(likelihood, "items")[0]._replace(products=ladder_of(likelihood, "products")[0].products)
    if not given and is_qmc(likelihood):
        return _with_first_points(likelihood.with_plan(first))
    if not given:
        return with_shared_grid(likelihood.with_plan(first))
    chosen = likelihood.with_plan(items=given if depth(likelihood) else 1, products=given if first.products else 0)
    too_many = n_points(chosen) > NodeCounts.max_points or (given > most and not is_qmc(chosen))
    if (given < 3 or too_many) and not likelihood.closed_form:
        remedy = f"Use 3 to {most} nodes a dimension and at most {NodeCounts.max_points:,} points, or leave it out."
        raise OptionError(f"this model cannot be integrated with {given} nodes", remedy)
    return chosen


def _with_first_points(likelihood: Likelihood) -> Likelihood:
    """A small problem starts on the points that it will end on, as a search on fewer would not repay compiling."""
    small = likelihood.n_rows * len(likelihood.model.items) < PointCounts.worth_fewer
    return likelihood.with_plan(items=PointCounts.usual) if small and not has_enough_points(likelihood) else likelihood


def with_usual_points(likelihood: Likelihood) -> Likelihood:
    """If it is on fewer, whose information may be too rough where the likelihood is nearly flat."""
    on_fewer = is_qmc(likelihood) and likelihood.plan.items < PointCounts.usual and not likelihood.model.options.nodes
    return likelihood.with_plan(items=PointCounts.usual) if on_fewer else likelihood


def for_weak_directions(likelihood: Likelihood) -> Likelihood | None:
    """On more nodes or points, if there are any that its information can afford."""
    if is_qmc(likelihood):
        items = likelihood.plan.items
        taken = min(items, likelihood.points_for_information)
        count = PointCounts.finer * min(taken, PointCounts.usual)
        may_rise = count > taken and not likelihood.model.options.nodes
        return likelihood.with_plan(items=max(count, items), information=count) if may_rise else None
    above = (plan for plan in ladder_of(likelihood, "items") if plan.items > likelihood.plan.items)
    finer = likelihood.with_plan(next(above, likelihood.plan))
    affordable = n_points(finer) <= NodeCounts.for_weak_directions and not likelihood.model.options.nodes
    return finer if affordable and finer.plan != likelihood.plan else None


def with_shared_grid(likelihood: Likelihood) -> Likelihood:
    """On a shared grid where the options leave the choice open and it pays, and otherwise off it."""
    options = likelihood.model.options
    grid = likelihood.devices.plain and options.integration == "auto" and not options.nodes and likelihood.shared_grid
    pays = grid and len(grid.first_rows) - 1 < max(grid.rows.weights.sum() / SharedGrids.rows_a_class, 1)
    return likelihood.with_plan(shared=(likelihood.plan.shared or EvenGrid()) if pays else None)


def with_rough_nodes(likelihood: Likelihood, vector: np.ndarray) -> Likelihood:
    """For the first steps: the shared grid that serves at the start, or fewer nodes where that repays compiling."""
    if isinstance(likelihood, NestedLikelihood):
        return nested.with_rough_nodes(likelihood)
    if on_grid := likelihood.on_shared_grid(vector, LOGLIKS):
        return likelihood.with_plan(shared=on_grid.grid)
    plan, work = likelihood.plan, n_points(likelihood) * likelihood.n_rows
    if is_qmc(likelihood):
        return likelihood.with_plan(items=PointCounts.counts[0]) if plan.items > PointCounts.usual else likelihood
    if work < (NodeCounts.worth_rough_interpolated if plan.fine else NodeCounts.worth_rough) or depth(likelihood) < 2:
        return likelihood
    counts = NodeCounts.rough_interpolated if plan.fine else NodeCounts.rough
    return likelihood.with_plan(
        items=min(counts[depth(likelihood)], plan.items), fine=min(NodeCounts.rough_fine, plan.fine)
    )


def off_the_axes(likelihood: Likelihood) -> Likelihood:
    """On nodes that follow the posterior's own axes. With three, points cost a tenth of such a grid."""
    other = likelihood.with_plan(IntegrationPlan("rotated" if depth(likelihood) < 3 else "qmc"))
    return with_first_nodes(other).with_plan(shared=None)


def describe(likelihood: Likelihood) -> str:
    if isinstance(likelihood, NestedLikelihood):
        return nested.describe(likelihood)
    layout, plan, quadrature = likelihood.layout, likelihood.plan, likelihood.structure.quadrature
    parts = []
    if quadrature and plan.shared:
        count = len(even_nodes(plan.shared, quadrature.n_axes))
        parts.append(f"an even grid of {count} nodes" + " on each of 2 axes" * (quadrature.n_axes == 2))
    elif quadrature and is_qmc(likelihood):
        parts.append(f"quasi-Monte Carlo over {quadrature.n_axes} dimensions, {plan.items} points")
    elif quadrature and depth(likelihood):
        parts.append(f"adaptive quadrature, {plan.items} nodes")
        if quadrature.depth < quadrature.n_axes:
            parts[0] += f", {len(layout.integrated)} dimensions reduced to {quadrature.depth}"
        elif quadrature.depth > 1:
            parts[0] += f" on each of {quadrature.depth} {quadrature.method} axes"
    if layout.conditioned:
        parts.append(f"adaptive quadrature over {' and '.join(layout.conditioned)} (LMS), {plan.products} nodes")
    if isinstance(likelihood, MixtureLikelihood):
        parts = [*(parts or ["closed form"]), describe_completions(likelihood)]
    return "; ".join(parts) or "closed form"
