"""The exceptions. Twelve of them are the error classes that a result's `ErrorType` names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .ranking import Candidate
    from .results import CheckReport


class ShakedownError(RuntimeError):
    """The base of all the others. `json` is the document that the command printed, if any."""

    def __init__(self, message: str, json: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.json = json or {}


class InvalidArgumentError(ShakedownError, ValueError):
    """A value, a file or a shape is wrong."""


class NotFoundError(ShakedownError):
    """A file, a variable or an input is missing."""


class OutOfRangeError(ShakedownError):
    """A label or a token id is outside its range."""


class AlreadyExistsError(ShakedownError):
    """A file would be replaced, or another run is using the folder."""


class ResourceExhaustedError(ShakedownError):
    """There is too little memory or disk space."""


class PreconditionNotMetError(ShakedownError):
    """A loss is not finite, or a variable is not initialized."""


class PermissionDeniedError(ShakedownError):
    """A file cannot be read or written."""


class ExecutionTimeoutError(ShakedownError):
    """A rank made no progress for `timeout` seconds."""


class UnimplementedError(ShakedownError):
    """An op, a strategy or a file format is not supported."""


class UnavailableError(ShakedownError):
    """A GPU, a library, a rank or a launcher cannot be used."""


class FatalError(ShakedownError):
    """A process crashed or was killed."""


class ExternalError(ShakedownError):
    """A library or the operating system failed."""


class UsageError(InvalidArgumentError):
    """A keyword is unknown, has a bad value, or contradicts another."""


class ExportError(ShakedownError):
    """`torch.export` cannot export the module. Its own exception is the `__cause__`."""


class NoWinnerError(ShakedownError):
    """No strategy fits, or none ran correctly. Each of the `candidates` has its `reason`."""

    candidates: Sequence[Candidate] = ()


class CheckFailedError(ShakedownError):
    """A program failed its check, or all were skipped."""

    report: CheckReport


_CLASSES = {kind.__name__: kind for kind in ShakedownError.__subclasses__()}


def error_in(document: dict[str, Any]) -> ShakedownError:
    """The exception for a failed result."""
    return _CLASSES[document["ErrorType"]](document["error_message"], document)
