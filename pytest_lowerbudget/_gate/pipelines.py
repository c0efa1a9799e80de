"""How two runs of a test differ in their passes, and in the sizes of their graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from difflib import SequenceMatcher

from pytest_lowerbudget._gate.verdicts import CauseKind
from pytest_lowerbudget._measurement import Place

Places = Mapping[str, Place]

ABSENT = Place(is_pass=False, nodes_in=0, nodes_out=0, run_by={})


def only_in(places: Places, other: Places) -> list[str]:
    return [name for name, place in places.items() if name not in other and place.is_pass]


def renames(
    old: Places, new: Places, is_alike: Callable[[str, str], bool], is_dear: Callable[[str], bool]
) -> dict[str, str]:
    """Pair each pass that is gone with a new one that costs the same.

    A dear one that stands in its position is its successor too, and is held to its counts.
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
    names: dict[str, str] = {}
    for was, name in pairs + [pair for pair in in_position if is_dear(pair[1])]:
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
    before, after = (
        [n for n, p in a.items() if p.is_pass and n in b] for a, b in ((old, new), (new, old))
    )
    if before == after:
        return []
    blocks = SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks()
    kept = {name for _, start, size in blocks for name in after[start : start + size]}
    return [name for name in after if name not in kept]


def is_given_more(old: Place, new: Place) -> bool:
    """Whether the graph that a run begins with is larger, on average."""
    return new.nodes_in * old.runs > old.nodes_in * new.runs


def has_more(old: Place, new: Place) -> bool:
    """Whether the graph is larger at either end of a run."""
    return is_given_more(old, new) or new.nodes_out * old.runs > old.nodes_out * new.runs


def grower(old: Places, new: Places, was_reordered: bool) -> tuple[str, CauseKind, int] | None:
    """Return the place where the graph first comes out larger, in what way, and by how much."""
    pairs = {name: (old.get(name, ABSENT), place) for name, place in new.items()}
    stages = [name for name, (a, b) in pairs.items() if not b.is_pass and has_more(a, b)]
    if was_reordered and not stages:
        return None
    gains = {
        name: gain for name, (a, b) in pairs.items() if (gain := b.nodes_added - a.nodes_added) > 0
    }
    # A pass that runs twice is given what it added the first time.
    first = [n for n in gains if not is_given_more(*pairs[n]) and (n in old or new[n].is_pass)]
    inner = [n for n in gains if new[n].is_pass and new[n].runs > 1]
    if first and new[first[0]].is_pass:
        return first[0], "grew", gains[first[0]]
    for name in only_in(old, new):
        if old[name].nodes_added < 0:
            return name, "removed", -old[name].nodes_added
    if first:
        name = next((n for n in inner if first[0] in _above(n, new)), first[0])
        return name, "grew", gains[name]
    given = [name for name in stages if is_given_more(*pairs[name])]
    for name in given:
        if not set(_above(name, new)).intersection(given):
            return name, "given more", new[name].nodes_in - old[name].nodes_in
    return (inner[0], "grew", gains[inner[0]]) if inner else None


def _above(name: str, places: Places) -> Iterator[str]:
    """Yield what ran a place, what ran those, and so on."""
    found: list[str] = [name]
    for place in found:
        found += [by for by in places.get(place, ABSENT).run_by if by not in found]
    yield from found[1:]
