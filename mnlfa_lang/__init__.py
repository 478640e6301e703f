"""A lavaan-style language and JAX compiler for moderated nonlinear factor analysis.

Start with `help(mnlfa.fit)` and `help(mnlfa.Fit)`. Their examples run in the source tree's top folder, after

>>> import mnlfa_lang as mnlfa
"""

import sys
from importlib import import_module

import lazy_loader

from mnlfa_lang.about import __version__ as __version__

# Each name in __init__.pyi is imported on first use, so that parsing and checking never pay for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

if "rpycall" in sys.modules:  # within R, by reticulate
    import_module("mnlfa_lang.api.r.bridge").connect(sys.modules[__name__])
