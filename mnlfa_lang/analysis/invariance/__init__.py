"""The configural, metric, scalar and strict sequence, over groups or over covariates."""
