"""The file formats. Each has one module that knows it; all else sees typed values."""
