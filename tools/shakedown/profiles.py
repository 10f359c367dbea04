"""What `profile` returns. docs/profiling.md explains each key."""

from dataclasses import dataclass
from typing import Any

from .records import Record, from_json
from .tables import Column, Displayed, Table, format_bytes, format_share

MOST_OPS = 10


@dataclass(frozen=True, kw_only=True)
class Finding(Record):
    """One conclusion, such as which op costs most."""

    kind: str
    text: str


@dataclass(frozen=True, kw_only=True)
class TrialProfile(Record):
    """Where one trial's time and memory go."""

    trial: str
    model: str
    strategy: str
    device: str
    world_size: int
    batch_size: int
    losses: list[float]
    time: dict[str, Any]
    ranks: list[dict[str, Any]]
    collectives: list[dict[str, Any]]
    straggler: dict[str, Any] | None
    memory: dict[str, Any]
    fallbacks: list[dict[str, Any]]


def format_milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.3f}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Profile(Displayed, Record):
    """The profiles of one or two trials. The most important finding comes first."""

    schema_version: int
    findings: list[Finding]
    trials: list[TrialProfile]
    difference: dict[str, Any] | None

    def _blocks(self) -> list[Table | str]:
        blocks: list[Table | str] = ["\n".join(finding.text for finding in self.findings)]
        for trial in self.trials:
            ops, kinds = trial.time["ops"][:MOST_OPS], trial.memory["kinds"]
            blocks += [
                f"{trial.trial} ({trial.strategy}):",
                Table(
                    Column("ms", [op["seconds"] for op in ops], format_milliseconds),
                    Column("Roofline", [op["roofline_share"] for op in ops], format_share),
                    Column("Op", [op["name"] for op in ops]),
                ),
                Table(
                    Column("At the peak", list(kinds.values()), format_bytes),
                    Column("Memory", [kind.replace("_", " ") for kind in kinds]),
                ),
            ]
        return blocks


def parse_profile(document: dict[str, Any]) -> Profile:
    findings = [from_json(Finding, one) for one in document["findings"]]
    trials = [from_json(TrialProfile, one) for one in document["trials"]]
    return from_json(Profile, document, findings=findings, trials=trials)
