"""Finding DIF: each item's tests, the impact that is left, and effect sizes."""
