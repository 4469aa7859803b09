"""Parses options so that none is ignored in silence."""

import argparse
from typing import Any


class Parser(argparse.ArgumentParser):
    """Refuses an option that is given twice, where argparse would keep the last value and say nothing.

    The parsed arguments hold `given`, the options that the user wrote, under their full names.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.set_defaults(given=frozenset())
        self.register("action", None, _StoreOnce)


class _StoreOnce(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, arguments: argparse.Namespace, value: object, option: str | None = None
    ) -> None:
        if not arguments.given.isdisjoint(self.option_strings):
            raise argparse.ArgumentError(self, "is given twice; give it once")
        arguments.given |= set(self.option_strings)
        setattr(arguments, self.dest, value)


def refuse_without(needed: str, arguments: argparse.Namespace, *options: str) -> None:
    """Refuse any of `options` that was given, since `needed` was not."""
    for option in options:
        if option in arguments.given:
            raise ValueError(f"{option} has no effect without {needed}")
