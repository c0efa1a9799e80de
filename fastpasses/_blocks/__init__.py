"""The public building blocks. They import nothing else of this package's."""
