"""Turns keywords into command-line flags. The programs check their names and values."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Mapping
from functools import cache
from numbers import Number
from typing import Any

from .errors import UsageError
from .programs import find_program
from .ranking import Candidate

# These take all their keys in one word, as in dp=2,zero=1. Other mappings repeat their flag.
JOINED_MAPPINGS = ("strategy", "space")


def is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def word(value: Any) -> str:
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def path_word(path: "str | os.PathLike[str]") -> str:
    """A path that cannot be taken for a flag, nor a Path for the name of a built-in model."""
    text = os.fspath(path)
    is_ambiguous = text.startswith("-") or (not isinstance(path, str) and os.sep not in text)
    return os.path.join(os.curdir, text) if is_ambiguous else text


def joined(value: Any, separator: str) -> str:
    items = value if is_list(value) else [value]
    return separator.join(word(int(item) if isinstance(item, bool) else item) for item in items)


def values_of(name: str, value: Any) -> list[str]:
    """One value for each time that the flag is given."""
    if isinstance(value, Candidate):
        return [value.strategy]
    if isinstance(value, Mapping):
        if name in JOINED_MAPPINGS:
            return [",".join(f"{key}={joined(item, ':')}" for key, item in value.items())]
        return [f"{key}={joined(item, ',')}" for key, item in value.items()]
    if not is_list(value):
        return [word(value)]
    items = list(value)
    if name == "launcher":
        return [shlex.join(map(word, items))]
    # An empty list, such as a glob that matched nothing, becomes an empty value and is refused.
    if all(isinstance(item, Number) for item in items):
        return [joined(items, ",")]
    return [text for item in items for text in values_of(name, item)]


@cache
def switches_of(command: str) -> set[str]:
    """The flags that take no value."""
    words = [os.fspath(find_program("shakedown")), command, "--help"]
    usage = subprocess.run(words, capture_output=True, text=True, check=False).stdout
    return set(re.findall(r"^  --(\w+)(?:  |$)", usage, re.MULTILINE))


def to_arguments(command: str, flags: Mapping[str, Any]) -> list[str]:
    arguments = []
    for name, value in flags.items():
        if name in ("help", "json", "yaml"):
            raise UsageError(f"{name} is not a keyword, since {command}() returns an object")
        if isinstance(value, bool) and name in switches_of(command):
            arguments += [f"--{name}"] * value
        elif value is not None:
            for text in values_of(name, value):
                if not text:
                    raise UsageError(f"{name} is empty")
                arguments.append(f"--{name}={text}")
    return arguments
