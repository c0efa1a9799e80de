"""Upstream's algorithms whose cost outgrows the graph."""
