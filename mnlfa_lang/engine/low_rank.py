"""Over a narrow posterior the scores are nearly straight, so their covariance is almost all in one direction."""

import numpy as np

REMAINDER = 5e-7  # the share of that covariance which may be left out
TINY = 1e-12  # beside 1; smaller products are slow in single precision


def principal_components(root: np.ndarray) -> np.ndarray:
    """[slot, k, person] to fewer k, the largest first, with the same sum of squares and products for each person."""
    if not np.isfinite(root).all():
        return root
    lengths = np.sqrt(np.einsum("skp,skp->s", root, root))
    lengths[lengths == 0] = 1.0
    scaled = np.ascontiguousarray((root / lengths[:, None, None]).transpose(2, 0, 1))
    sizes, axes = np.linalg.eigh(scaled.swapaxes(1, 2) @ scaled)
    left_out = np.cumsum(sizes.sum(axis=0))
    kept = axes[..., ::-1][..., : max(np.count_nonzero(left_out > REMAINDER * left_out[-1]), 1)]
    return (scaled @ kept).transpose(1, 2, 0) * lengths[:, None, None]


def single_precision_square(parts: list[np.ndarray]) -> np.ndarray:
    """The sum of each part times its transpose, twice as fast, for what is only a correction."""
    scale = np.max([np.abs(part).max(axis=1, initial=1e-150) for part in parts], axis=0)[:, None]
    joined = np.hstack([(part / scale).astype(np.float32) for part in parts])
    joined[np.abs(joined) < TINY] = 0.0
    return scale * (joined @ joined.T) * scale.T
