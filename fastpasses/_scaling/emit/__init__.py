"""Making views, and planning memory."""
