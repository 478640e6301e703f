"""Optimisers, which see an objective and nothing else."""
