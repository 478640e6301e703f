"""The largest models of a DIF analysis, and the text of the one that it ends with."""
