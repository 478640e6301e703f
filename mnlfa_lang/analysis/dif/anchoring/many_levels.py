"""The covariate by whose levels a wide fit is split, so that its cost is about linear in their number."""

import numpy as np

from mnlfa_lang.analysis.dif.candidates import DIF_ROLES, Candidates
from mnlfa_lang.estimation.blocks.by_level import LevelSplit

WORTH_SPLITTING = 300  # effects that belong to one level
FEWEST_LEVELS = 3


def levels_to_split(candidates: Candidates) -> LevelSplit | None:
    """Those of the term with the most. Impact is no level's own, as it is centred and bears on the scale."""
    covariates = candidates.sample.covariates
    terms = {each.term.text: each.term for each in candidates.effects if not (each.term.latent or each.term.is_time)}
    names = {name for term in terms.values() for name in term.covariates}
    name = max(sorted(names), key=lambda name: len(covariates.levels.get(name, ())), default="")
    if len(covariates.levels.get(name, ())) < FEWEST_LEVELS:
        return None
    of_persons, of_columns = np.unique(covariates.values[name], return_inverse=True)[1], {}
    for column in candidates.model.terms:
        reached = of_persons[covariates.design([column.expression])[0] != 0]
        if len(reached) and not np.ptp(reached):
            of_columns[column.name] = int(reached[0])
    of_items = (each for each in candidates.effects if each.role in (*DIF_ROLES, "residual"))
    of_rows = {each.name: of_columns[each.column] for each in of_items if each.column in of_columns}
    return LevelSplit(of_persons, of_rows) if len(of_rows) >= WORTH_SPLITTING else None
