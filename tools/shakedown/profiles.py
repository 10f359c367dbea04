from typing import Any


class Profile: ...


def parse_profile(d: dict[str, Any]) -> Profile:
    return Profile()
