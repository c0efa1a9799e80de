"""What optimizations of several stages share."""
