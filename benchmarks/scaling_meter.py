"""Time and peak memory of one step, in a process of its own. Linux only."""

from __future__ import annotations

import gc
import multiprocessing
import re
import resource
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any


def megabytes(field: str) -> float:
    """Read one of this process's memory figures, such as ``VmRSS``."""
    match = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert match is not None
    return int(match[1]) / 1024


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def metered(step: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    """Run ``step``; return its result, its CPU time and the resident memory at its peak.

    ``peak_mb`` leaves out mapped files, which a forked process pages in anew.
    """
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    start = _cpu_seconds()
    result = step()
    seconds = _cpu_seconds() - start
    return result, {"seconds": seconds, "peak_mb": megabytes("VmHWM") - megabytes("RssFile")}


def forked(rows: Callable[..., Iterable[Any]], *args: Any) -> Iterator[Any]:
    """Yield what ``rows(*args)`` yields in a forked child."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def send_rows() -> None:
        for row in rows(*args):
            sender.send(row)

    child = context.Process(target=send_rows)
    child.start()
    sender.close()
    try:
        while True:
            yield receiver.recv()
    except EOFError:
        child.join()
        if child.exitcode:
            raise RuntimeError(f"the measured process ended with code {child.exitcode}") from None
    finally:
        child.kill()
        child.join()
