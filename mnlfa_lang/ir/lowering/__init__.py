"""The passes from a syntax tree to the IR, which `lower.py` runs in order."""
