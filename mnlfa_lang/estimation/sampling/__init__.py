"""Sampling the posterior from the mode, by split Hamiltonian Monte Carlo or NUTS."""
