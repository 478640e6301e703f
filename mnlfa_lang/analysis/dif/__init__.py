"""Finding DIF: tests against anchors, stepwise and penalised searches, and effect sizes."""
