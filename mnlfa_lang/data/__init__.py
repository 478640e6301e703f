"""Files and DataFrames to the arrays that a model needs."""
