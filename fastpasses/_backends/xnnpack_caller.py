"""Learn who called XNNPACK's partitioner without reading the callers' source.

Replaces ``_check_if_called_from_to_backend``, which decides on a deprecation warning. It calls
``inspect.stack()``, which searches every loaded module for each frame's file and reads that file.
The names of the functions and files are on the frames themselves.
"""

from __future__ import annotations

import sys
import traceback

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch

_PARTITIONER = "executorch.backends.xnnpack.partition.xnnpack_partitioner"
_check = Patch(f"{_PARTITIONER}:XnnpackPartitioner._check_if_called_from_to_backend")


@_check.stand_in
def _is_under_to_backend(self: object) -> bool:
    callers = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
    return all(code.co_name != "to_edge_transform_and_lower" for code in callers) and any(
        code.co_name == "to_backend" and "program/_program.py" in code.co_filename
        for code in callers
    )


OPTIMIZATION = Optimization(
    summary="find the XNNPACK partitioner's caller without reading source files",
    trigger=_PARTITIONER,
    patches=[_check],
)
