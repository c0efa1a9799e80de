"""The public functions. They work the same with and without pytest."""
