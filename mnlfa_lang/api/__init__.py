"""The public functions. They read their arguments and call down."""
