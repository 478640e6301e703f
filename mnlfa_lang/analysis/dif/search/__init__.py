"""Searches for a model with the DIF that the data support: by tests, or by a penalty."""
