"""An exported program's signature and tensors."""
