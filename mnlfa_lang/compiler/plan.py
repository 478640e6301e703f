"""All that a likelihood needs to know of how to integrate. `engine/quadrature` chooses and refines it."""

from typing import NamedTuple


class EvenGrid(NamedTuple):
    """A grid that rows share, as positions in `SharedGrids.spacings` and `SharedGrids.reaches`."""

    fineness: int = 0
    reach: int = 0


class IntegrationPlan(NamedTuple):
    """Each person's own nodes, or quasi-random points, or a shared grid.

    An even grid checks itself for nothing. So at a vector where `shared` proves too coarse, that evaluation takes the
    first finer one that will do, and after those the persons' own nodes. No later evaluation knows of it.
    """

    method: str | None = None  # of the persons' own nodes; None leaves it to the model's options
    items: int = 0  # nodes a dimension, or quasi-random points
    fine: int = 0  # in an aligned grid or a table, the nodes at which items are evaluated if there are more of those
    products: int = 0
    seed: int = 0
    shared: EvenGrid | None = None
    units: int = 0  # nodes for each random effect, or points in all; `fine` is then a row's nodes if they stay in place
    completions: int = 0  # the rung of the ladders of nodes for missing covariates
    information: int = 0  # quasi-random points that the information may take, however many the rows
