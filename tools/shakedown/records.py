"""Builds typed results from the programs' JSON."""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar


@dataclass(frozen=True, kw_only=True)
class Record:
    """Its fields are the keys of a JSON object, and `json` is that object."""

    json: dict[str, Any] = field(repr=False)


R = TypeVar("R", bound=Record)


def from_json(kind: type[R], json: dict[str, Any], **parsed: Any) -> R:
    """A key that the JSON lacks gets its field's default. `parsed` gives fields of other types."""
    values = {each.name: json[each.name] for each in fields(kind) if each.name in json}
    return kind(**{**values, **parsed, "json": json})
