"""A syntax tree and a description of the columns to the IR: one table of parameters."""
