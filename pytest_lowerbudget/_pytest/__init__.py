"""The pytest layer: flags, markers, the fixture, and the way from a test to the report."""
