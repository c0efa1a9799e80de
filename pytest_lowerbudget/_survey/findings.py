"""From profiles at several sizes to findings: one for each fault, with its helpers folded in."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from pytest_lowerbudget._catalogue import fast
from pytest_lowerbudget._measurement import OUTSIDE
from pytest_lowerbudget._survey import projection
from pytest_lowerbudget._survey.profile import Profile
from pytest_lowerbudget._verdict.explain import blamed
from pytest_lowerbudget._verdict.sampling import Samples
from pytest_lowerbudget._verdict.superlinear import Series, Superlinear


@dataclass(frozen=True)
class Finding:
    """A function whose work grows faster than the graph."""

    __module__ = "pytest_lowerbudget"

    target: str
    """``"package.module:qualname"``, usable as a counter."""
    sizes: tuple[int, ...]
    counts: tuple[int, ...]
    """Its calls and loop steps, at each size."""
    calls: tuple[int, ...]
    """Its calls alone. If these are linear, the fault is a loop that grows."""
    growth: str
    projected: float
    """Its steps and those of its helpers, carried on to a graph of 26,000 nodes."""
    caller: str
    """The function that calls it most."""
    in_pass: str
    """The pass or stage in which it works most."""
    helpers: tuple[str, ...]
    """The functions that it drives, which grow only because it does; busiest first."""
    stopped: bool = False
    """Whether it reached the step limit, at the last of ``sizes``."""

    def __str__(self) -> str:
        head = f"{self.growth}, {self.projected:.1e} steps at {projection.REAL_NODES:,} nodes"
        if self.stopped:
            head = f"stopped at the step limit, at n = {self.sizes[-1]}"
        lines = [
            f"{self.target}: {head}",
            f"  steps {_listed(self.counts)} in {_listed(self.calls)} calls "
            f"at n = {_listed(self.sizes)}",
            f"  {blamed(self.in_pass)}" + (f", from {self.caller}" if self.caller else ""),
        ]
        if self.helpers:
            more = f" and {len(self.helpers) - 4} more" if len(self.helpers) > 4 else ""
            lines.append(f"  drives {', '.join(self.helpers[:4])}{more}")
        return "\n".join(lines)


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, numbers))


def _plus(*series: Series) -> Series:
    return tuple(map(sum, zip(*series, strict=True)))


class CallGraph:
    """Each function's calls and loop steps as a series over the sizes."""

    def __init__(self, samples: Samples[Profile]) -> None:
        self._sizes = samples.sizes
        self._profiles = profiles = samples.values
        self._last = profiles[-1]
        self._callers: defaultdict[str, dict[str, Series]] = defaultdict(dict)
        for edge in {edge for profile in profiles for edge in profile.calls}:
            self._callers[edge[1]][edge[0]] = tuple(profile.calls[edge] for profile in profiles)
        self._superlinear = Superlinear(samples, tuple(profile.total for profile in profiles))

    def is_open(self) -> bool:
        """Whether further sizes are needed to judge some function."""
        return any(self._superlinear.is_open(series, parts) for _, series, parts in self._series())

    def doubtful(self) -> list[str]:
        """List the functions that the sizes leave open, and that are no finding for it."""
        is_doubtful = self._superlinear.is_doubtful
        return sorted(
            {name for name, series, parts in self._series() if is_doubtful(series, parts)}
        )

    def findings(self) -> list[Finding]:
        """List the faults, worst first.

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
        """Describe the function that reached the step limit in the last profile."""
        name = self._last.stopped_in
        return Finding(
            target=name,
            sizes=self._sizes,
            counts=self._work(name),
            calls=self._calls(name),
            growth="unknown",
            projected=projection.HUGE,
            caller=self._caller(name),
            in_pass=self._pass(name),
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
                yield tuple(profile.by_pass[name][blame] for profile in self._profiles)

    def _has_growing_loop(self, name: str) -> bool:
        return self._superlinear.holds(self._loops(name), self._parts(name))

    def _loops(self, name: str) -> Series:
        return tuple(profile.loops[name] for profile in self._profiles)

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
        real = projection.real_size(self._sizes, [profile.nodes for profile in self._profiles])
        degree = self._superlinear.degree
        least = max(map(degree, self._parts(root)), default=0)
        shape, projected = projection.project(self._sizes, counts, real, degree(counts), least)
        helpers = sorted(cost.keys() - {root}, key=lambda n: (n not in driven, -cost[n], n))
        return Finding(
            target=root,
            sizes=self._sizes,
            counts=counts,
            calls=self._calls(root),
            growth=shape,
            projected=projected * max(sum(cost.values()) / counts[-1], 1),
            caller=self._caller(root),
            in_pass=self._pass(root),
            helpers=tuple(helpers),
        )

    def _caller(self, name: str) -> str:
        """Prefer the caller whose calls grow most, and look past fastpasses' replacements."""
        seen = {name}
        while callers := {c: s for c, s in self._callers[name].items() if c not in seen}:
            name = max(sorted(callers), key=lambda c: (callers[c][-1] - callers[c][0], callers[c]))
            if not name.startswith(f"{fast.PACKAGE}."):
                return name
            seen.add(name)
        return ""

    def _pass(self, name: str) -> str:
        grown = Counter(self._last.by_pass[name])
        if len(self._profiles) > 1:
            grown.subtract(self._profiles[0].by_pass[name])
        return max(sorted(grown), key=grown.__getitem__, default=OUTSIDE)
