"""The `mnlfa` command."""
