"""Maximum likelihood, and the inference that follows from it."""
