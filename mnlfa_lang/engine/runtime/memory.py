"""Refuses a fit that would not fit in memory, before it takes any."""

import numpy as np

from mnlfa_lang.data.sample import Sample
from mnlfa_lang.engine.contraction import column_pairs
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.runtime.devices import n_threads
from mnlfa_lang.engine.runtime.runner import FACTORED_FLOATS
from mnlfa_lang.errors import ModelError
from mnlfa_lang.ir.model import Model

SMALL = 200e6  # bytes that are not worth asking the system about
ROWS_TO_SCAN = 5000
# How many copies of each array are alive at the peak, as measured.
ROW_COPIES = 5
BLOCK_COPIES = 6
SUM_COPIES = 2
PRODUCT_COPIES = 3
MATRIX_COPIES = 14
SUBMODEL_COPIES = 24

Needs = dict[str, float]  # bytes, by the remedy that would save them


def for_rows(model: Model, sample: Sample) -> Needs:
    columns = len(model.items) + len({(row.term, row.group) for row in model.parameters})
    return {"Use fewer rows, or fewer terms and levels.": 8.0 * ROW_COPIES * columns * len(sample.weights)}


def for_information(likelihood: Likelihood) -> Needs:
    structure, design, size = likelihood.structure, likelihood.rows.design, likelihood.parameters.size
    n_pairs = len(column_pairs(design[:, :: 1 + design.shape[1] // ROWS_TO_SCAN])[0])
    hessian = 8.0 * structure.n_slots * (FACTORED_FLOATS if likelihood.factored else structure.n_slots)
    block = likelihood.block_size()
    in_blocks = 0.0 if likelihood.devices.accelerated else BLOCK_COPIES * block * hessian
    threads = 1 if likelihood.plan.shared else min(n_threads(), -(-likelihood.n_rows // block))  # each has its own sums
    return {
        "Use fewer items or categories, or fit the scales one at a time.": in_blocks,
        "Use fewer terms, levels or items.": threads * n_pairs * (SUM_COPIES * hessian + PRODUCT_COPIES * 8.0 * block),
        "Free fewer parameters.": 8.0 * MATRIX_COPIES * size**2,
    }


def for_submodels(size: int, width: int | None = None) -> Needs:
    """Of a DIF analysis. Its matrices have a row for every effect that it could free, and by default a column too."""
    remedy = "Use fewer terms, levels or items, or test the scales one at a time."
    return {remedy: 8.0 * SUBMODEL_COPIES * size * (width or size)}


def available() -> float:
    """In bytes: what the machine has free, or less in a container or a cluster's job."""
    import proclimits
    import psutil

    budget = proclimits.get_memory_budget()
    return min(psutil.virtual_memory().available, budget.available if budget else np.inf)


def require(needs: Needs) -> None:
    if (total := sum(needs.values())) > SMALL and total > (free := available()):
        cause = f"this fit needs about {total / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is available"
        raise ModelError(cause, max(needs, key=needs.__getitem__))
