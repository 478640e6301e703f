"""The log-likelihood and its derivatives, from a compiled model, its rows and an integration plan."""
