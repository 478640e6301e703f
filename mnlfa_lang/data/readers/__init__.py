"""Each kind of data file to a table."""
