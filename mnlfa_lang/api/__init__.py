"""The thin convenience layer that users call."""
