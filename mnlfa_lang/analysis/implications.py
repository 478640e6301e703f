"""Tables of what a fit implies for people with given covariates. None of them needs the data."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.covariate_rows import At, covariate_rows
from mnlfa_lang.analysis.dif.effect_sizes import COLUMNS, effect_sizes
from mnlfa_lang.analysis.impact import check_linked, dif_rows
from mnlfa_lang.analysis.measurement import ItemCurve, factor_distribution, measured_factors, pooled_moments
from mnlfa_lang.analysis.record import Record
from mnlfa_lang.analysis.scoring.precision import along, information_matrix, main_factors, marginal_reliability
from mnlfa_lang.compiler.implied import SlotValues, slot_values
from mnlfa_lang.data.covariates import Covariates
from mnlfa_lang.errors import ModelError
from mnlfa_lang.inference.tables import beside, slot_table
from mnlfa_lang.ir.graph import adjacency
from mnlfa_lang.ir.validation import active_slots, moderators
from mnlfa_lang.syntax.formatter import quote

GRID_POINTS, GRID_SDS = 61, 3.0


class Implications:
    """A covariate that is given no value takes each of its levels or two values, or else its mean."""

    def __init__(self, record: Record) -> None:
        self.solution, self.model, self.population = record.solution, record.model, record.population

    def rows(self, at: At, values: Mapping[str, Any]) -> tuple[pd.DataFrame, Covariates]:
        population, given = self.population, {*values, *(at if isinstance(at, Mapping | pd.DataFrame) else ())}
        usual = {
            name: population.distinct(name) if population.is_discrete(name) else population.mean(name)
            for name, levels in population.covariates.levels.items()
            if not levels and name not in given
        }
        return covariate_rows(self.model, at, {**values, **usual})

    def impact(self, at: At, level: float, values: Mapping[str, Any]) -> pd.DataFrame:
        model, (frame, covariates) = self.model, self.rows(at, values)
        if not model.factors or any(slot.kind == "product" and slot.target in model.factors for slot in model.slots):
            raise ModelError("this needs factors, and none predicted by a product of others", "Use `implied` instead.")
        shown = [model.factors.index(name) for name in model.constructs or model.factors]
        pairs, names = list(itertools.combinations(range(len(shown)), 2)), [quote(model.factors[at]) for at in shown]

        def quantities(vectors: np.ndarray) -> np.ndarray:
            mean, covariance = factor_distribution(model, slot_values(self.solution.parameters, covariates, vectors))
            mean, covariance = mean[..., shown], covariance[..., shown, :][..., shown]
            sd = np.sqrt(np.einsum("...ff->...f", covariance))
            correlations = [covariance[..., a, b, None] / sd[..., a, None] / sd[..., b, None] for a, b in pairs]
            return np.concatenate([mean, sd, *correlations], axis=-1).swapaxes(1, 2).reshape(-1, vectors.shape[1])

        titles = [f"{what}({name})" for what in ("mean", "sd") for name in names]
        titles += [f"cor({names[a]},{names[b]})" for a, b in pairs]
        scales = [""] * len(names) + ["variance"] * len(names) + ["z"] * len(pairs)
        return slot_table(frame, titles, self.solution.estimate(quantities), level, scales).drop(columns=["z", "p"])

    def reliability(self, at: At, values: Mapping[str, Any]) -> pd.DataFrame:
        frame, covariates = self.rows(at, values)
        found = marginal_reliability(self.model, self._values(covariates))
        names = [name for name in self.model.constructs if name not in self.model.shared]
        found = found[:, [self.model.factors.index(name) for name in names]]
        return beside(frame, {"name": names * len(frame), "reliability": found.ravel()})

    def information(self, at: At, values: Mapping[str, Any]) -> pd.DataFrame:
        frame, covariates = self.rows(at, values)
        slots, grids, found = self._values(covariates), self._grids(), []
        for factor, grid in grids.items():
            position = self.model.factors.index(factor)
            matrix = information_matrix(self.model, slots, along(self.model, slots, factor, grid))
            found.append(matrix[..., position, position])
        return self._on_grids(frame, grids, {"information": found})

    def item_curves(self, at: At, values: Mapping[str, Any]) -> pd.DataFrame:
        frame, covariates = self.rows(at, values)
        slots, grids, homes = self._values(covariates), self._grids(), main_factors(self.model)
        points = {factor: along(self.model, slots, factor, grid) for factor, grid in grids.items()}
        curves = [ItemCurve(item, slots, self.model.options.link) for item in self.model.items if item.name in homes]
        found = [curve.moments(curve.predictor(points[homes[curve.item.name]]))[0] for curve in curves]
        return self._on_grids(frame, {name: grids[factor] for name, factor in homes.items()}, {"expected": found})

    def effect_sizes(self) -> pd.DataFrame:
        model, rows = self.model, dif_rows(self.model)
        covariates = [name for row in rows for name in moderators(model, row)]
        covariates += [model.group.name] if model.group and any(not row.term for row in rows) else []
        homes = main_factors(model)
        check_linked(model)
        loadings = (slot for slot in active_slots(model) if slot.kind == "loading" and slot.target in homes)
        indicators = adjacency((slot.sources[0], slot.target) for slot in loadings)
        if not covariates:
            return pd.DataFrame(columns=COLUMNS)
        vectors = dict.fromkeys(homes, self.solution.vector)
        found = effect_sizes(
            self.solution.parameters, vectors, indicators, list(dict.fromkeys(covariates)), self.population
        )
        return found[(found["kind"] != "item") | (found["unsigned"] > 0)].reset_index(drop=True)

    def _values(self, covariates: Covariates) -> SlotValues:
        return slot_values(self.solution.parameters, covariates, self.solution.vector[:, None])

    def _grids(self) -> dict[str, np.ndarray]:
        """For each factor that has items, the values that nearly everyone lies between."""
        people = self.population.thinned(200)
        measured = measured_factors(self.model)
        if not measured:
            raise ModelError("the model has no factor with items", "Add a statement such as `f =~ y1 + y2 + y3`.")
        means, covariances = factor_distribution(self.model, self._values(people.covariates))
        moments = zip(self.model.factors, *pooled_moments(means[:, 0], covariances[:, 0], people.weights))
        return {
            name: np.linspace(mean - GRID_SDS * sd, mean + GRID_SDS * sd, GRID_POINTS)
            for name, mean, sd in moments
            if name in measured
        }

    def _on_grids(
        self, frame: pd.DataFrame, grids: Mapping[str, np.ndarray], found: Mapping[str, list[np.ndarray]]
    ) -> pd.DataFrame:
        """`found` has an array [row, point] for each grid."""
        columns = {
            "name": np.tile(np.repeat(np.array(list(grids), object), GRID_POINTS), len(frame)),
            "value": np.tile(np.concatenate(list(grids.values())), len(frame)),
        }
        return beside(frame, columns | {name: np.hstack(arrays).ravel() for name, arrays in found.items()})
