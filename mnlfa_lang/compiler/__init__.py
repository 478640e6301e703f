"""The IR to JAX: slot values, the Gaussian part in closed form, and quadrature for the other items."""
