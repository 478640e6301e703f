"""The summary of a fit: the data, the items, the fit, then baselines beside their covariate effects."""

import math
import textwrap
from collections.abc import Mapping

import pandas as pd

from mnlfa_lang.estimation.solution import Solution
from mnlfa_lang.ir.model import Model, Parameter, Slot
from mnlfa_lang.ir.table import aligned, describe_items

WIDTH = 120


class Summary(str):
    """Text that shows as itself at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def number(value: float, digits: int = 3) -> str:
    if math.isnan(value):
        return "NA"
    return f"{value:.{digits}f}" if 10.0**-digits <= abs(value) < 1e7 or abs(value) < 1e-13 else f"{value:.1e}"


def p_value(value: float) -> str:
    return "NA" if math.isnan(value) else "<.001" if value < 0.001 else f"{value:.3f}"


def frame_text(frame: pd.DataFrame) -> str:
    def cell(column: str, value: object) -> str:
        if not isinstance(value, float):
            return "" if value is None or value is pd.NA else str(value)
        return "" if math.isnan(value) else p_value(value) if column == "p" else number(value)

    rows = [[cell(column, value) for column, value in record.items()] for record in frame.to_dict("records")]
    return "\n".join(aligned([list(map(str, frame.columns)), *rows]))


def summarise(solution: Solution, table: pd.DataFrame, indices: Mapping[str, float], rows: list[str]) -> Summary:
    """`rows` describes the data."""
    model, options = solution.model, solution.model.options
    status = "converged" if solution.converged else "NOT CONVERGED"
    steps = f" in {solution.iterations} steps ({solution.optimizer})" if solution.iterations else ""
    errors = "robust (sandwich)" if options.robust else "observed information"
    errors += f", clustered by {options.cluster}" * bool(options.cluster) + f", weighted by {options.weights}" * bool(
        options.weights
    )
    accuracy = (
        f"; log-likelihood error about {solution.integration_error:.1g}" if solution.integration_error > 1e-6 else ""
    )
    head = {
        "Rows": rows,
        "Items": describe_items(model),
        "Reference": [", ".join(f"{each.name} = {each.levels[0]}" for each in model.covariates if each.levels)],
        "Terms": [
            f"{term.name} = {term.written}"
            for term in model.terms
            if term.name != term.written and "knots" not in term.written
        ],
        "Estimation": [f"maximum likelihood, {status}{steps}", solution.integration + accuracy],
        "Errors": [errors],
        "Fit": _fit_lines(solution, indices),
    }
    lines = [
        textwrap.fill(text, WIDTH, initial_indent=f"{'' if at else title:12}", subsequent_indent=" " * 14)
        for title, texts in head.items()
        for at, text in enumerate(texts)
        if text
    ]
    parts = ["\n".join(lines), *(f"{each.kind.upper()}: {each.cause}\n  {each.remedy}" for each in solution.diagnoses)]
    parts += _effects(model, table)
    loose = table.iloc[[at for at in range(len(table)) if at >= len(model.parameters) or not model.parameters[at].slot]]
    parts += [frame_text(loose[["name", "est", "se", "z", "p"]].rename(columns={"name": "Defined"}))] * bool(len(loose))
    parts.append(_legend(model))
    return Summary("\n\n".join(parts))


def _fit_lines(solution: Solution, indices: Mapping[str, float]) -> list[str]:
    lines = [
        f"log-likelihood {solution.loglik:.3f}, {solution.n_parameters} parameters",
        f"AIC {indices['aic']:.2f}, BIC {indices['bic']:.2f}, sample-adjusted BIC {indices['sabic']:.2f}",
    ]
    for suffix, title in (("", ""), ("_scaled", "scaled: "), ("_robust", "robust: ")):
        if f"cfi{suffix}" in indices:
            own = {name.removesuffix(suffix): value for name, value in indices.items() if name.endswith(suffix)}
            test = f"chi-square({indices['df']}) {own['chisq']:.2f}, p {p_value(own['p'])}, " if "chisq" in own else ""
            rmsea = f"RMSEA {own['rmsea']:.3f} [{own['rmsea_lower']:.3f}, {own['rmsea_upper']:.3f}]"
            srmr = f", SRMR {own['srmr']:.3f}" if "srmr" in own else ""
            lines.append(f"{title}{test}CFI {own['cfi']:.3f}, TLI {own['tli']:.3f}, {rmsea}{srmr}")
    return lines


def _role(slot: Slot, model: Model) -> tuple[str, str]:
    """The section and the line's title."""
    latent = slot.target in model.factors
    section = "Factors" if latent else "Items"
    match slot.kind:
        case "intercept":
            categorical = any(item.name == slot.target and item.traits.categorical for item in model.items)
            regressed = (
                any(other.target == slot.target and other.kind in ("path", "loading") for other in model.slots)
                if latent
                else True
            )
            return section, "shift" if categorical else "intercept" if regressed else "mean"
        case "loading":
            return section, f"loading on {slot.sources[0]}"
        case "variance":
            return section, "variance" if latent else "residual variance"
        case "covariance":
            return "Covariances", f"with {slot.sources[0]}"
        case "extra":
            name = slot.sources[0]
            return section, f"threshold {name[1:]}" if name[0] == "t" and name[1:].isdigit() else name
    return section, f"slope on {':'.join(slot.sources)}"


def _cell(row: Parameter, est: float, se: float, p: float) -> str:
    if row.value is not None:
        return f"{number(est)} {'fixed':7} "
    return (
        f"{number(est)} {f'({number(se)})':7}{'*' if row.term and p < 0.05 else ' '}"
        if not math.isnan(est)
        else f"{'NA':>5} {'':8}"
    )


def _effects(model: Model, table: pd.DataFrame) -> list[str]:
    """One table for each section, cut into panels where its columns are too many for a line."""
    variables = {name: at for at, name in enumerate([*model.factors, *(item.name for item in model.items)])}
    kinds = ["intercept", "extra", "loading", "path", "product", "variance", "covariance"]
    roles = {slot: _role(slot, model) for slot in model.slots}
    cells: dict[str, dict[Slot, dict[tuple[str, str | None], str]]] = {"Factors": {}, "Covariances": {}, "Items": {}}
    for row, *values in zip(model.parameters, table["est"], table["se"], table["p"]):
        if row.slot:
            cells[roles[row.slot][0]].setdefault(row.slot, {})[row.term, row.group] = _cell(row, *values)
    columns = [(term, group) for term in ["", *(term.name for term in model.terms)] for group in model.groups]
    panels = []
    for section, by_slot in cells.items():
        slots = sorted(
            by_slot,
            key=lambda slot: (
                variables[slot.target],
                kinds.index(slot.kind),
                len(roles[slot][1]) * (slot.kind == "extra"),
            ),
        )
        used = [column for column in columns if any(column in by_slot[slot] for slot in slots)]
        while used:
            count = len(used)
            while count > 1 and max(map(len, _panel(section, slots, used[:count], by_slot, roles))) > WIDTH:
                count = min(count - 1, 7)
            panels.append("\n".join(_panel(section, slots, used[:count], by_slot, roles)))
            used = used[count:]
    return panels


def _panel(
    section: str,
    slots: list[Slot],
    columns: list[tuple[str, str | None]],
    cells: Mapping[Slot, Mapping[tuple[str, str | None], str]],
    roles: Mapping[Slot, tuple[str, str]],
) -> list[str]:
    titles = [f"{term} [{group}]" if term and group else term or group or "baseline" for term, group in columns]
    rows, last = [["", "", *(f"{title} " for title in titles)]], None
    for slot in slots:
        if any(column in cells[slot] for column in columns):
            rows.append(
                ["  " + slot.target * (slot.target != last), roles[slot][1], *(cells[slot].get(c, "") for c in columns)]
            )
            last = slot.target
    rows[0][0] = section
    return aligned(rows, left=2)


def _legend(model: Model) -> str:
    moderated = {row.slot.kind for row in model.parameters if row.slot and row.term}
    notes = ["Standard errors are in parentheses."]
    notes += ["The baseline is where every term is 0; * marks effects with p < .05."] * bool(moderated)
    notes += ["Effects on a variance are on its logarithm."] * ("variance" in moderated)
    link = "Fisher's z of the correlation" if model.options.correlations == "pairwise" else "the generalised z"
    notes += [f"Effects on a covariance are on {link}."] * ("covariance" in moderated)
    return textwrap.fill(" ".join(notes), WIDTH)
