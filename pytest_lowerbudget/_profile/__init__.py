"""Where the time of one run of a script goes, by stage, pass and line."""
