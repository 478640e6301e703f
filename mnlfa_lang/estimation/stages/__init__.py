"""The way to the maximum, as stages from one immutable state to the next."""
