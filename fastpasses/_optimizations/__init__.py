"""By stage, one module for each optimization, with the digests of its upstream source beside it.

Such a module defines ``OPTIMIZATION``. Its docstring says what it replaces, why the result is the
same, and when it steps aside. A module whose name starts with ``_`` is a helper of its stage.
"""
