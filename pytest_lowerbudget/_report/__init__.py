"""A report as text, JSON, Markdown and HTML. Imports neither pytest nor torch."""
