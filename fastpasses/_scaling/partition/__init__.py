"""Proposing partitions, and handing them to backends."""
