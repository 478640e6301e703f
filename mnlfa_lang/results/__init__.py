"""What the public functions return, and the saved format."""
