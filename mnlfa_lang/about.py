"""What is noted when the package is first imported."""

import os
import sys

__version__ = "0.5.0"
# A process that is yet to import JAX cannot be a fork of one that has used it.
FIRST_TO_IMPORT_JAX = None if "jax" in sys.modules else os.getpid()
