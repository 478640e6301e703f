"""Models with many levels, whose own parameters meet only the common ones."""
