"""Making a new graph from an old one cheaply."""
