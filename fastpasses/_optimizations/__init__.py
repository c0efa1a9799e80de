"""One module for each optimization; each defines ``OPTIMIZATION``.

A module's docstring says what it replaces, why the result is the same, and when it steps aside.
"""
