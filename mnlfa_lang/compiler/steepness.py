"""How close each integrated item is to a step function of its factors, which is what quadrature finds hard."""

import numpy as np

from mnlfa_lang.compiler.likelihood import Likelihood
from mnlfa_lang.families.categorical import LOGIT_SCALE
from mnlfa_lang.ir.model import Slot

MAX_ROWS = 2000


def steepness(likelihood: Likelihood, vector: np.ndarray) -> dict[Slot, float]:
    """By loading: roughly its largest size in any row, in logits for each SD of the factor."""
    model, places, part = likelihood.model, likelihood.layout.places, likelihood.structure.gaussian
    design = likelihood.rows.design
    slots = likelihood.coefficients.at(vector)(design[:, :: 1 + design.shape[1] // MAX_ROWS])
    variances = np.exp(slots[part.first_variance : part.first_variance + part.n_core])
    for at, (target, source) in enumerate(part.slopes, start=part.n_variables):
        if target < part.n_core:
            variances[target] += slots[at] ** 2 * variances[source]
    items, found = {item.name: item for item in model.items if not item.normal}, {}
    for slot, ((place, _), *_) in places.items():
        if slot.kind in ("loading", "path") and (item := items.get(slot.target)):
            sizes = np.abs(slots[place]) * np.sqrt(variances[likelihood.layout.core.index(slot.sources[0])])
            if item.traits.in_response_units:
                sizes *= LOGIT_SCALE / np.exp(slots[places[Slot("variance", item.name)][0][0]] / 2)
            elif item.traits.cumulative and model.options.link == "probit":
                sizes *= LOGIT_SCALE
            found[slot] = float(sizes.max())
    return found
