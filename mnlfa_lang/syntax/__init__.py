"""Model text to a syntax tree, and back."""
