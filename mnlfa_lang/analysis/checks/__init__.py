"""Tests of a fitted model as a whole, and of its items along a covariate."""
