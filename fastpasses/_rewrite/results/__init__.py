"""The one cache of what operators return on fake tensors."""
