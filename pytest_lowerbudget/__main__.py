"""``python -m pytest_lowerbudget`` is the ``lowerbudget`` command."""

from pytest_lowerbudget._cli import main

raise SystemExit(main())
