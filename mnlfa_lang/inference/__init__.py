"""What follows from a fit: tables of estimates, tests, fit indices and the bootstrap."""
