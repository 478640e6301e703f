"""The numbers by which the engine decides, in tables. A constant of one algorithm's insides stays with it."""


class NodeCounts:
    """The ladders up which an integration plan is refined. The last rung serves only to check the one before it."""

    # Nodes a dimension, by how many integrals are nested.
    items = {
        1: (21, 31, 45, 65, 95, 141, 201),
        2: (21, 31, 45, 65, 95),
        3: (11, 15, 21, 29, 39),
        4: (7, 9, 11, 15, 19),
        5: (7, 9, 11, 13),
    }
    long_test, long_rungs = 40, (7, 11, 15)  # so many responses to one factor make a posterior nearly normal
    # Cheaper first rungs where each item is on one axis of a deep aligned grid: these carry only the correlations.
    # With strong correlations a plain grid soon does better, so the ladder goes on with those, unless an item is steep.
    interpolated = {4: (7,), 5: (5, 6, 7)}
    fine = (15, 45, 121, 201)  # the items' own nodes there; raised only for a steep item
    products = {1: (9, 15, 25, 45, 75, 121), 2: (7, 11, 17, 25, 35), 3: (5, 7, 11, 15)}  # by the factors fixed
    max_points, for_weak_directions = 500_000, 25_000
    dense = 5000  # points beyond which a rotated grid is too slow to follow a runaway loading
    deep = 4  # dimensions from which a grid is dear
    max_depth = 5  # integrals that can be nested
    # For an optimiser's first steps, and the points times rows from which they repay a compilation.
    rough, worth_rough = {2: 9, 3: 7, 4: 5, 5: 4}, 3e6
    rough_interpolated, worth_rough_interpolated = {4: 4, 5: 3}, 8e6
    rough_fine = 9


class PointCounts:
    """How many points quasi-Monte Carlo takes."""

    counts = (128, 256, 512, 1024, 2048, 4096, 8192)
    usual, axes_for_fewest = 512, 10  # it ends below the usual number only if each item is on one of so few axes
    finer, most_to_check = 4, 65536  # a check takes so many times the points
    worth_fewer = 5000  # responses, from which a search on fewer points than the usual repays its compilation
    most_for_runaway = 512
    lenience_in_search = 10  # times the allowed error, until the maximum is found
    # The nodes at which the items of one factor are tabulated, from each number of points on.
    table = {32768: 141, 8192: 95, 2048: 55, 1024: 39, 512: 27, 256: 19, 0: 15}
    # The information's errors average out over rows, so it takes no more points than the usual, or this over the rows.
    information = 2**18


class NestedNodes:
    """The ladders for nested data, by the number of dimensions. The last rung serves only as a check."""

    units = {1: (7, 11, 15, 21, 31, 45, 65, 95), 2: (5, 7, 9, 13, 19, 27, 39), 3: (4, 5, 7, 9, 13, 17)}
    # A row's nodes, where they follow the random effects and where they stay in place.
    following = {1: (5, 7, 9, 13, 19, 27, 41, 61), 2: (5, 7, 9, 13, 19), 3: (4, 5, 7, 9, 11)}
    in_place = {1: (15, 21, 31, 45, 65), 2: (9, 13, 19, 27), 3: (7, 9, 11)}
    radii = (2, 3, 4, 6, 9)  # of a spherical rule, for more dimensions at either level
    max_radii, max_points = 20, 500_000  # for one row
    rough, rough_radii, worth_rough = 3, 1, 4e6  # for the first steps, from this many densities in a pass
    # Nodes in place can fall either side of a row's narrow prior. This is the mean error of a row that they may risk.
    aliasing = 0.01


class SharedGrids:
    """When rows share an even grid, and its ladders, in prior SDs."""

    max_classes = 64  # of rows with the same slots
    rows_a_class = 25  # on average; with fewer, each person's own nodes cost less
    spacings = {1: (0.3, 0.19, 0.135, 0.095, 0.063, 0.04), 2: (0.3, 0.22, 0.16, 0.11)}  # by the number of axes
    reaches = (6.0, 8.0, 11.0)


class MissingCovariates:
    """The ladders of nodes for a row's missing continuous covariates. The last rung only checks the one before it."""

    # Nodes for each, by how many the row lacks at least.
    nodes = {
        1: (5, 7, 10, 15, 22, 33, 51, 101),
        2: (5, 7, 9, 12, 16, 22, 30, 40),
        3: (4, 5, 6, 8, 10, 13, 16, 20),
        4: (3, 4, 5, 6, 7, 8, 9, 10),
        7: (2, 3, 4, 5, 6, 7, 8, 9),
    }
    # Of all rows: the most that a plan may be raised to, that any may have, and that are worth a constant's digits.
    affordable, max_completions, cheap = 1e6, 1e7, 5e4
    tilt_range = 40.0  # of the logarithms by which a row reweights a covariate's observed distribution
    negligible_share = 1e-8  # a completion's posterior weight, below which its Hessian is not computed


class Tolerances:
    """Errors of integration, in the log-likelihood unless it says otherwise."""

    allowed, for_rows = 0.01, 5000  # it grows in proportion beyond that many rows
    deep_lenience = 10
    qmc_lenience = 4  # for random effects: halving the error takes four times the work, so it is not chased
    safety = 0.7  # the share that a check may find, as the finer grid has an error of its own
    hopeless = 30  # times the allowed error, which no affordable deep grid makes up
    nearly_flat = 2e-4  # leaves a nearly flat likelihood its curvature
    interpolated_row = 2e-4  # for one row; the information's relative error can be 300 times as large
    # On a shared grid, the odd nodes' sum against the even ones', over all rows (root mean square) and in any one.
    # The error is about its square at worst, and its fourth power mostly.
    odd_even, odd_even_row = 1.5e-3, 0.02
    outermost_node = 2e-5  # its posterior weight
    zero_variance = 5e-7  # stands in for 0: small enough for the value, large enough for the information's digits


class Difficulty:
    """Discriminations, in logits for each SD of a factor, and least eigenvalues of the factors' correlations."""

    gentle = 3.0  # below it the first nodes serve for scores unchecked
    steep = 4.0  # below it 15 nodes are ample
    runaway = 8.0  # past it no other kind of grid does better
    well_conditioned = 0.1
    nearly_singular = 0.03
    ridge, unguarded = 0.01, 3  # two factors leave an aligned grid there, and from so many times it come by halves
    singular = 1e-3
    rounding = 1e-8  # past it a grid's digits are lost


class Sizes:
    """How work is divided. None of these changes a result by more than rounding, or a check's sampling error."""

    many_rows = 23_000  # from which larger blocks repay a compilation of their own
    tasks, factored_tasks, max_blocks_a_task = 16, 4, 16
    slots_to_factor, terms_a_slot = 130, 4  # from and up to which a one-factor Hessian is kept in factors
    rows_a_hessian = 16  # with as many slots, from which a class of normal rows shares one
    kept = 4_000_000  # numbers that are worth keeping rather than computing again
    points_to_check, min_rows_to_check = 3e7, 200  # beyond this many points times rows, check a sample of the rows
