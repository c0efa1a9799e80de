"""Call counts from the interpreter's own hook, which share nothing with the code under test.

cProfile won't do: from Python 3.12 it has one stack for all threads, and miscounts when another
one runs. On 3.12.1 it also loses calls.
"""

import sys
from collections import Counter

from torch._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo.types import FrameAction, FrameExecStrategy


def entered(names, run):
    """Count this thread's calls in ``run()`` of Python functions with these names, by file too."""
    calls = Counter()

    def on_event(frame, event, value):
        if event == "call" and frame.f_code.co_name in names:
            calls[frame.f_code.co_name, frame.f_code.co_filename] += 1

    set_code_exec_strategy(on_event.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))
    sys.setprofile(on_event)
    try:
        run()
    finally:
        sys.setprofile(None)
    return calls


def calls_of(name, run):
    return entered({name}, run).total()
