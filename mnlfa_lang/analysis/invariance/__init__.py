"""The configural, metric, scalar and strict sequence, over groups, covariates or time."""
