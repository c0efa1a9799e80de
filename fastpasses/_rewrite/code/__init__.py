"""Not generating code that nothing runs."""
