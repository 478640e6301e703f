"""Factor scores, and how precise they are."""
