"""Errors that the user can fix. Each message names the cause, and is shown without a traceback."""

from dataclasses import dataclass


class RoadscopeError(Exception):
    """An error that stops the command."""


class UnreadableInputError(RoadscopeError):
    """An error in one input, which does not affect the others.

    The message omits the file name, which the caller adds.
    """


@dataclass(frozen=True)
class SkippedInput:
    """An input that was skipped, entirely or in part."""

    source: str
    reason: str
