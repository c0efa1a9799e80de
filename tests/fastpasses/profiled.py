"""Call counts from cProfile, which shares nothing with the code under test."""

import cProfile


def calls_of(name, run):
    """Return how often ``run()`` entered a Python function called ``name``."""
    profile = cProfile.Profile()
    profile.runcall(run)
    return sum(
        entry.callcount
        for entry in profile.getstats()
        if getattr(entry.code, "co_name", None) == name
    )
