"""Figures, made without pyplot."""
