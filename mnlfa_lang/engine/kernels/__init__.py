"""JAX functions of a block of persons' slots and responses."""
