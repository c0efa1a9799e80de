"""From the logs of several sizes to the functions that grow too fast, each with its helpers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

from pytest_lowerbudget._survey import projection
from pytest_lowerbudget._survey.findings import Finding
from pytest_lowerbudget._survey.run_log import RunLog
from pytest_lowerbudget._verdict.sampling import Samples
from pytest_lowerbudget._verdict.superlinear import Series, Superlinear


def _plus(*series: Series) -> Series:
    return tuple(map(sum, zip(*series, strict=True)))


class CallGraph:
    """Each function's calls and loop steps as a series over the sizes."""

    def __init__(self, samples: Samples[RunLog]) -> None:
        self._sizes = samples.sizes
        self._logs = logs = samples.values
        self._last = logs[-1]
        self._callers: defaultdict[str, dict[str, Series]] = defaultdict(dict)
        for edge in {edge for log in logs for edge in log.calls}:
            self._callers[edge[1]][edge[0]] = tuple(log.calls[edge] for log in logs)
        self._superlinear = Superlinear(samples, tuple(log.total for log in logs))

    def is_open(self) -> bool:
        """Whether further sizes are needed to judge some function."""
        return any(self._superlinear.is_open(series, parts) for _, series, parts in self._series())

    def doubtful(self) -> list[str]:
        """List the functions that the sizes leave open, and that are no finding for it."""
        is_doubtful = self._superlinear.is_doubtful
        return sorted(
            {name for name, series, parts in self._series() if is_doubtful(series, parts)}
        )

    def growing(self) -> list[Finding]:
        """List the functions at fault, worst first, without saying where they are called.

        A call that is made superlinearly often is its caller's doing. So a fault is a function
        with a superlinear loop or such calls, that is not itself called superlinearly often.
        """
        driven: defaultdict[str, dict[str, Series]] = defaultdict(dict)
        for callee, callers in self._callers.items():
            for caller, series in callers.items():
                if caller and self._superlinear.holds(series, self._parts(callee, caller)):
                    driven[caller][callee] = series
        suspects = {*driven, *filter(self._has_growing_loop, self._last.loops)}
        shares = {name: self._shares(name, driven) for name in suspects}
        roots: list[str] = []
        for name in sorted(suspects, key=lambda name: (-self._work(name)[-1], name)):
            drivers = [other for other in suspects if name in shares[other]]
            if all(other in shares[name] and other not in roots for other in drivers):
                roots.append(name)
        found = [self._finding(root, driven.get(root, {}), shares[root]) for root in roots]
        return sorted(found, key=lambda finding: (-finding.projected, finding.target))

    def stopped(self) -> Finding:
        """Describe the function that reached the step limit in the last run."""
        name = self._last.stopped_in
        return Finding(
            target=name,
            sizes=self._sizes,
            counts=self._work(name),
            calls=self._calls(name),
            growth="unknown",
            projected=projection.HUGE,
            caller="",
            in_pass="",
            helpers=(),
            stopped=True,
        )

    def _series(self) -> Iterator[tuple[str, Series, Iterator[Series]]]:
        """Yield every series with its parts, and the function whose doing it is."""
        for name in self._last.loops:
            yield name, self._loops(name), self._parts(name)
        for callee, callers in self._callers.items():
            for caller in filter(None, callers):
                yield caller, callers[caller], self._parts(callee, caller)

    def _parts(self, name: str, caller: str = "") -> Iterator[Series]:
        """Yield a function's work in each pass, or in each where a caller of it works too."""
        for blame in self._last.by_pass[name]:
            if not caller or blame in self._last.by_pass[caller]:
                yield tuple(log.by_pass[name][blame] for log in self._logs)

    def _has_growing_loop(self, name: str) -> bool:
        return self._superlinear.holds(self._loops(name), self._parts(name))

    def _loops(self, name: str) -> Series:
        return tuple(log.loops[name] for log in self._logs)

    def _calls(self, name: str) -> Series:
        return _plus((0,) * len(self._sizes), *self._callers[name].values())

    def _work(self, name: str) -> Series:
        return _plus(self._calls(name), self._loops(name))

    def _shares(self, root: str, driven: Mapping[str, Mapping[str, Series]]) -> dict[str, float]:
        """Return each function that ``root`` drives, with the part of its calls that is root's."""
        shares, order = {root: 1.0}, [root]
        for caller in order:
            for callee, series in driven.get(caller, {}).items():
                if callee not in shares:
                    order.append(callee)
                if callee != caller:
                    outside = self._calls(callee)[-1] - self._last.calls[callee, callee]
                    part = shares[caller] * series[-1] / outside
                    shares[callee] = min(shares.get(callee, 0) + part, 1.0)
        return shares

    def _finding(
        self, root: str, driven: Mapping[str, Series], shares: Mapping[str, float]
    ) -> Finding:
        counts = self._work(root)
        grows = self._superlinear.holds(counts, self._parts(root)) or self._has_growing_loop(root)
        if not grows:
            counts = _plus(counts, *driven.values())  # The loop is in C, as in sorted() or map().
        cost = {name: share * self._work(name)[-1] for name, share in shares.items()}
        real = projection.real_size(self._sizes, [log.nodes for log in self._logs])
        parts = list(self._parts(root))
        least = max(map(self._superlinear.degree, parts), default=0)
        degree = self._superlinear.degree(counts) or self._superlinear.main_degree(counts, parts)
        shape, projected = projection.project(self._sizes, counts, real, degree, least)
        helpers = sorted(cost.keys() - {root}, key=lambda n: (n not in driven, -cost[n], n))
        return Finding(
            target=root,
            sizes=self._sizes,
            counts=counts,
            calls=self._calls(root),
            growth=shape,
            projected=projected * max(sum(cost.values()) / counts[-1], 1),
            caller="",
            in_pass="",
            helpers=tuple(helpers),
        )
