"""How well a weighted sum of items selects the people whom a weighted sum of factors would (Lai and Zhang, 2022)."""
