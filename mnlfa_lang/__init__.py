"""A lavaan-style language and JAX compiler for moderated nonlinear factor analysis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mnlfa_lang.about import __version__ as __version__

if TYPE_CHECKING:
    from mnlfa_lang.api.classification import classify
    from mnlfa_lang.api.dif import dif
    from mnlfa_lang.api.fitting import compare, compile, fit
    from mnlfa_lang.api.front import check, lower
    from mnlfa_lang.api.invariance import invariance
    from mnlfa_lang.api.monte_carlo import Study, monte_carlo
    from mnlfa_lang.api.score import load, score
    from mnlfa_lang.api.search import search
    from mnlfa_lang.api.simulation import simulate
    from mnlfa_lang.data.moments import Moments
    from mnlfa_lang.engine.program import Program
    from mnlfa_lang.engine.runtime.host import configure
    from mnlfa_lang.errors import DataError, FitWarning, MnlfaError, ModelError, OptionError, ParseError
    from mnlfa_lang.families import register_family
    from mnlfa_lang.ir.model import Model
    from mnlfa_lang.results.fit import Fit
    from mnlfa_lang.syntax.formatter import format_model
    from mnlfa_lang.syntax.parser import parse


# Each name is imported on first use, so that parsing and checking never pay for JAX.
_HOMES = {
    "api.classification": ["classify"],
    "api.dif": ["dif"],
    "api.search": ["search"],
    "api.monte_carlo": ["Study", "monte_carlo"],
    "api.score": ["load", "score"],
    "api.invariance": ["invariance"],
    "api.simulation": ["simulate"],
    "api.fitting": ["compare", "compile", "fit"],
    "api.front": ["check", "lower"],
    "results.fit": ["Fit"],
    "engine.runtime.host": ["configure"],
    "engine.program": ["Program"],
    "data.moments": ["Moments"],
    "errors": ["DataError", "FitWarning", "MnlfaError", "ModelError", "OptionError", "ParseError"],
    "families": ["register_family"],
    "ir.model": ["Model"],
    "syntax.formatter": ["format_model"],
    "syntax.parser": ["parse"],
}
__all__ = [
    "DataError",
    "Fit",
    "FitWarning",
    "MnlfaError",
    "Model",
    "ModelError",
    "Moments",
    "OptionError",
    "ParseError",
    "Program",
    "Study",
    "check",
    "classify",
    "compare",
    "compile",
    "configure",
    "dif",
    "fit",
    "format_model",
    "invariance",
    "load",
    "lower",
    "monte_carlo",
    "parse",
    "register_family",
    "score",
    "search",
    "simulate",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
