"""Maximum likelihood: from starting values to a solution with its covariance matrix."""
