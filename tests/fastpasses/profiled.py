"""Call counts from the interpreter's own hook, which share nothing with the code under test."""

import sys


def calls_of(name, run):
    """Return how often ``run()`` entered a Python function called ``name``, in this thread.

    From Python 3.12 cProfile has one stack for all threads, and miscounts when another one runs.
    """
    calls = 0

    def count(frame, event, _):
        nonlocal calls
        calls += event == "call" and frame.f_code.co_name == name

    before = sys.getprofile()
    sys.setprofile(count)
    try:
        run()
    finally:
        sys.setprofile(before)
    return calls
