"""Watching calls and steps, and knowing the pass, scope and set-up that each thread is in."""
