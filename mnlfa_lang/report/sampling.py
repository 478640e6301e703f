"""How a posterior was sampled, in a few lines."""

import numpy as np

from mnlfa_lang.estimation.solution import Solution
from mnlfa_lang.inference.tables import central_interval


def sampling_lines(solution: Solution) -> list[str]:
    if not (sampling := solution.sampling) or solution.draws is None:
        return []
    rhat, bulk, tail = solution.mixing
    length = solution.draws.shape[1] // sampling.chains
    lines = [
        f"posterior medians, by {sampling.method}: {sampling.chains} chains of {length} draws after {sampling.warmup}"
        f" of warm-up (seed {sampling.seed})",
        f"R-hat at most {rhat.max():.3f}; effective sample size at least {bulk.min():.0f}, and {tail.min():.0f} in the"
        f" tails; {len(sampling.divergent)} divergent",
    ]
    if sampling.dif_scale:
        lower, upper = central_interval(np.array(sampling.dif_scale), 0.95)
        lines.append(f"the scale of the DIF is {np.median(sampling.dif_scale):.3f} (95%: {lower:.3f} to {upper:.3f})")
    return lines


def sampling_record(solution: Solution) -> dict[str, float | str]:
    assert solution.sampling and solution.draws is not None
    sampling, (rhat, bulk, tail) = solution.sampling, solution.mixing
    return {
        "method": sampling.method,
        "chains": sampling.chains,
        "warmup": sampling.warmup,
        "samples": solution.draws.shape[1] // sampling.chains,
        "seed": sampling.seed,
        "mean_steps": sampling.mean_steps,
        "divergences": len(sampling.divergent),
        "rhat": rhat.max(),
        "ess_bulk": bulk.min(),
        "ess_tail": tail.min(),
    }
