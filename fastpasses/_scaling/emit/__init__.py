"""Planning memory, and serializing."""
