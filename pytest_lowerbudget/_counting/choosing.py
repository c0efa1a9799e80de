"""From the counters that a user asked for, in any form, to checked choices."""

from __future__ import annotations

from collections.abc import Iterable

from pytest_lowerbudget import _source
from pytest_lowerbudget._catalogue.model import Counter, Definition, Overrides
from pytest_lowerbudget._catalogue.registry import Choice, Registry
from pytest_lowerbudget._counting import targets
from pytest_lowerbudget._errors import MeasurementError


class Chooser:
    """Gives each distinct counter one name, and checks that its targets exist. Imports nothing."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._chosen: list[tuple[object, Choice]] = []

    def find(self, asked: object) -> Choice | None:
        """Return an earlier choice, given what it was made from or its name."""
        for earlier, choice in self._chosen:
            if earlier is asked or (type(earlier) is type(asked) and earlier == asked):
                return choice
        return next(
            (c for _, c in self._chosen if isinstance(asked, str) and c.name == asked), None
        )

    def choose(self, asked: object) -> Choice:
        if (choice := self.find(asked)) is None:
            choice = self._new(asked)
            check(choice)
            self._chosen.append((asked, choice))
        return choice

    def choose_all(self, asked: Iterable[object]) -> list[Choice]:
        return list({choice.name: choice for choice in map(self.choose, asked)}.values())

    def _new(self, asked: object) -> Choice:
        if isinstance(asked, Counter):
            if self.find(asked.name) is not None:
                raise MeasurementError(f"two counters are named {asked.name!r}")
            return Choice(asked.name, (Definition.of(asked),))
        if isinstance(asked, str) and ":" not in asked:
            for _, earlier in self._chosen:
                if asked not in self._registry.choices and asked in earlier.definitions[0].names:
                    return Choice(asked, earlier.definitions)  # The .work of a Counter object.
            return self._registry.named(asked)
        name = asked if isinstance(asked, str) else targets.of_object(asked)[0].name
        if self.find(name) is not None:  # Two closures of one function, or a path and its object.
            name = f"{name}#{len(self._chosen) + 1}"
        return Choice(name, (Definition(name=name, targets=(asked,)),))


def check(choice: Choice) -> None:
    """Raise if a target of the counter is known not to exist, or not to be Python code."""
    try:
        for definition in choice.definitions:
            for source in definition.targets:
                if isinstance(source, str):
                    targets.checked(source)
                elif isinstance(source, Overrides):
                    _source.follow(source.root)
                elif callable(source) or isinstance(source, (property, classmethod)):
                    targets.of_object(source)
    except MeasurementError as error:
        if ":" in choice.name:
            raise
        raise MeasurementError(f"the counter {choice.name!r} can't be measured: {error}") from None
