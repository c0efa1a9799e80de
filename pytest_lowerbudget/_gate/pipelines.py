"""How two runs of a test differ in their passes, and in the sizes of their graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from pytest_lowerbudget._gate.verdicts import CauseKind
from pytest_lowerbudget._measurement import Place

Places = Mapping[str, Place]

ABSENT = Place(is_pass=False, nodes_in=0, nodes_out=0, run_by={})

_EXPANSION = 20
"""The most nodes that one added node is taken to become, when a later pass decomposes it."""


def only_in(places: Places, other: Places) -> list[str]:
    return [name for name, place in places.items() if name not in other and place.is_pass]


def renames(
    old: Places,
    new: Places,
    is_alike: Callable[[str, str], bool],
    is_no_dearer: Callable[[str, str], bool],
    is_dear: Callable[[str], bool],
) -> dict[str, str]:
    """Pair each pass that is gone with a new one that costs the same.

    A dear one is its successor too if it costs less, or stands in its position. It is then held to
    the old one's counts.
    """
    gone, come = only_in(old, new), only_in(new, old)
    if not (gone and come):
        return {}
    before, after = list(old), list(new)
    in_position = [
        pair
        for tag, a, b, c, d in SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
        if tag == "replace"
        for pair in zip(
            (name for name in before[a:b] if name in gone),
            (name for name in after[c:d] if name in come),
            strict=False,
        )
    ]
    anywhere = [(was, name) for was in gone for name in come]
    pairs = [pair for pair in in_position + anywhere if is_alike(*pair)]
    successors = [pair for pair in in_position + anywhere if is_no_dearer(*pair)] + in_position
    names: dict[str, str] = {}
    for was, name in pairs + [pair for pair in successors if is_dear(pair[1])]:
        if was not in names and name not in names.values():
            names[was] = name
    return names


def renamed(places: Places, names: Mapping[str, str]) -> Places:
    if not names:
        return places
    return {
        names.get(name, name): place._replace(
            run_by={names.get(by, by): runs for by, runs in place.run_by.items()}
        )
        for name, place in places.items()
    }


def moved(old: Places, new: Places) -> list[str]:
    """List the fewest passes whose moving explains the new order."""
    before, after = [n for n in old if n in new], [n for n in new if n in old]
    if before == after:
        return []
    passes = [[name for name in order if new[name].is_pass] for order in (before, after)]
    blocks = SequenceMatcher(None, passes[0], passes[1], autojunk=False).get_matching_blocks()
    kept = {name for _, start, size in blocks for name in passes[1][start : start + size]}

    def stages_before(name: str, order: Sequence[str]) -> set[str]:
        return {other for other in order[: order.index(name)] if not new[other].is_pass}

    return [name for name in passes[1] if name not in kept] or [
        name for name in passes[1] if stages_before(name, before) != stages_before(name, after)
    ]


def is_given_more(old: Place, new: Place) -> bool:
    """Whether the graph that a run begins with is larger, on average."""
    return new.nodes_in * old.runs > old.nodes_in * new.runs


def has_more(old: Place, new: Place) -> bool:
    """Whether the graph is larger at either end of a run."""
    return is_given_more(old, new) or new.nodes_out * old.runs > old.nodes_out * new.runs


class Growth(NamedTuple):
    kind: CauseKind
    nodes: int


def growers(old: Places, new: Places, was_reordered: bool) -> dict[str, Growth]:
    """Return the places that make the graph larger than it was, and not for being given more."""
    pairs = {name: (old.get(name, ABSENT), place) for name, place in new.items()}
    stages = [name for name, (a, b) in pairs.items() if not b.is_pass and has_more(a, b)]
    gains = {n: gain for n, (a, b) in pairs.items() if (gain := b.nodes_added - a.nodes_added) > 0}
    if was_reordered and not (stages and any(new[name].is_pass for name in gains)):
        return {}

    def is_its_own(name: str) -> bool:
        a, b = pairs[name]
        return not is_given_more(a, b) or gains[name] > _EXPANSION * (b.nodes_in - a.nodes_in)

    own = [name for name in gains if is_its_own(name) and (name in old or new[name].is_pass)]
    # A pass that runs twice is given what it added the first time.
    twice = [name for name in gains if new[name].is_pass and new[name].runs > 1]
    passes = [name for name in own if new[name].is_pass]
    found = {name: Growth("grew", gains[name]) for name in passes} | {
        name: Growth("removed", -old[name].nodes_added)
        for name in only_in(old, new)
        if old[name].nodes_added < 0
    }
    if found:
        return found
    if own:
        name = next((n for n in twice if own[0] in _above(n, new)), own[0])
        return {name: Growth("grew", gains[name])}
    given = [n for n in stages if is_given_more(*pairs[n]) and new[n].runs <= pairs[n][0].runs]
    for name in given:
        if not set(_above(name, new)).intersection(given):
            return {name: Growth("given more", new[name].nodes_in - old[name].nodes_in)}
    return {name: Growth("grew", gains[name]) for name in twice[:1]}


def _above(name: str, places: Places) -> Iterator[str]:
    """Yield what ran a place, what ran those, and so on."""
    found: list[str] = [name]
    for place in found:
        found += [by for by in places.get(place, ABSENT).run_by if by not in found]
    yield from found[1:]
