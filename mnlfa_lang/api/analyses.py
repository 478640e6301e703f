"""The analyses that the package exports."""

from mnlfa_lang.api.invariance import invariance
from mnlfa_lang.api.simulation import simulate

__all__ = ["invariance", "simulate"]
