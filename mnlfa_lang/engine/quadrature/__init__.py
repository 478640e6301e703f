"""Nodes: the grids, the grid that rows share, and the choice of how fine they are."""
