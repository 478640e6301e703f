"""What is wrong with a fit, in the terms of its model and data."""
