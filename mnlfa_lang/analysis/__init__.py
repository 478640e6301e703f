"""What is done with models and fits."""
