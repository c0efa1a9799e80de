"""Building graphs, and generating their code."""
