"""The numbers by which the optimisers and the driver decide, in tables.

A step of 1 along a direction of `geometry.py` moves the persons' slots by one unit. Lengths are in those units, and so
is information. A decrement is the squared distance to the maximum in standard errors.
"""

import numpy as np


class Convergence:
    """When a maximum is reached, and how many steps are spent on it."""

    decrement_closed_form, decrement_integrated = 1e-8, 1e-6
    for_rows = 5000  # beyond which those two, and `TrustRegion.astray`, grow in proportion
    decrement_constrained = 1e-5
    multiplier = 0.1  # a Lagrange multiplier above which an inequality should have been left
    touching = 1e-6  # the distance within which a constraint holds with equality
    rough_decrement = 0.5  # ends the first steps
    turning_gain = 1e-3  # of the log-posterior, for which a factor is turned round
    within_reach = 1.0  # the decrement from which Newton steps finish another optimiser's work
    squared_gradient = 1e-5  # ends an optax run, whose units are standard errors
    newton_steps, optax_steps, sqp_steps, fallback_steps = 200, 3000, 500, 50
    # Lengths of a last step that is taken before the information, and how many such steps.
    unsettled, unsettled_integrated, settling_steps = (1e-5, 0.3), (0.01, 0.3), 3
    optax_patience = 200  # steps without a better value


class Flatness:
    """Information for each row, below which a direction counts as flat."""

    min_rows = 100  # a smaller sample counts as this many
    flat = 1e-10
    ridge = 1e-8  # for the scores' outer product, which the nodes' error raises
    saddle = -1e-6
    preconditioner = 1e-3  # its floor
    weak, nearly_flat, barely_curved, curved = 1.0, 0.1, 1e-3, 1e-6  # these are for all rows together


class TrustRegion:
    """Its radius, and when the exact information is taken. A ratio is the gain of a step over what was predicted."""

    min_radius, max_radius = 1e-9, 30.0
    shrink_below, grow_above = 0.1, 0.5  # ratios
    short_step = 0.2  # below which a gain is taken from the gradients
    astray = 1.0  # what such steps may lose in all, for each 5,000 rows
    poor_ratio = 0.4  # two of those on outer products call for the exact information
    secant_patience = 14  # steps without it
    slow_rate = 0.3  # of the decrement, left after a step
    few_directions, rows_for_outer = 150, 10  # past the first, outer products need so many rows for each direction
    many_directions = 300  # from which a few Cholesky factors cost much less than the eigenvectors
    few_rows = 200  # up to which a closed form's information costs little more than its gradient


class Rounds:
    """Of Newton steps, between which the integration plan is checked."""

    steps, most = 35, 6
    noise_in_gain = 0.1  # the share of quasi-Monte Carlo's error that can differ between two nearby maxima
    other_points, se_error = 3, 0.04  # sets of points that check the standard errors, and their allowed relative error
    for_information = 3  # times that those may call for more nodes
    unchecked_move, unchecked_move_interpolated = 1.0, 0.3  # the distance within which the last check still holds
    room_to_watch, room_kept = 6, 0.8  # unless an aligned grid has less room than this, and has kept a smaller share
    subsample_share, min_subsample = 12, 5000  # the first steps use a twelfth of the rows, if that is this many


class Edges:
    """Where a slot counts as having reached the end of its range."""

    log_variance = np.log(1e-5)  # relative to its variable's
    log_extra = np.log(1e-3)  # a dispersion, say
    fisher_z = 4.5  # a correlation of 0.9998
    high_correlation = 0.7  # from which empty cells in two items' table are taken to drive it to 1
    certain = {"logit": 11.0, "probit": 4.4}  # a threshold or a discrimination that leaves no doubt of a response
    stretch = 1e100  # of a factor's scale, from the covariates' means to their baseline
    log_range = np.log(1e150)  # a variance beyond this, or its inverse, has no square in floating point


class Clusters:
    """Fewer than these make standard errors too small."""

    in_all, in_a_level = 10, 5
    units = 20  # at level 2, below which maximum likelihood is noticeably biased


class Sampler:
    """The defaults of `@estimator bayes`, its warm-up, and what counts as a poor run."""

    chains, warmup, warmup_sparse, samples, acceptance = 4, 150, 400, 1000, 80
    windows = (0.25, 0.4, 0.35)  # shares of the warm-up; NUTS keeps its metric after the last
    metric_draws, metric_share = 5, 0.5  # the old metric counts as this many draws, and this many for each coordinate
    start_attempts, start_depth = 30, 10.0  # a start is at most this, and 1 for each coordinate, below the mode
    round = 25  # draws of each chain between two looks at the progress
    traced_responses, traced_for_a_class = 200_000, 1500  # below which a traced likelihood is faster
    rhat, ess = (1.01, 1.05), (400, 100)  # for a caution, and for an untrustworthy fit
    divergent_share = 0.005
    checked_draws, integration_error = 12, 0.1  # an error with that SD moves no mean by over 0.1 posterior SDs


class SplitSampler:
    """Split Hamiltonian Monte Carlo. Times are in radians of its rotation, of which pi / 2 make a draw independent."""

    angle, jitter = 2.0, 0.15  # of a trajectory, and the share by which that varies
    acceptance, first_step = 0.88, 0.5
    shrinkage = 0.15  # steadies the search for the step size, as few trajectories judge each
    persistence, most_persistence = 1.5, 0.7  # of the momentum, for each unit of variance in the gradients' misfit
    most_bend, most_scaling = 0.2, 0.5  # for each SD
    nodes, probes, rough_variance = (7, 9, 13), 8, 0.04  # for a rough gradient, and the most error that it may add
    threaded = 20_000  # normal responses, from which the chains' gradients are worth threads
    replay = 4  # times the steps, for a trajectory that was lost
    least_steps = 2
    # Beyond any of the rest, NUTS takes over.
    most_misfit = 0.25  # the variance of a whitened gradient that the normal part leaves, on average
    most_steps, least_acceptance, lost_share = 10, 0.6, 0.002
    least_efficiency = 0.1  # the effective size for each draw
