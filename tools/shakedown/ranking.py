"""What `tune`, `plan` and `bench` return. docs/formats.md explains each key."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from .errors import NoWinnerError
from .records import Record, from_json
from .tables import Column, Displayed, Table, format_bytes, format_number, format_share

MOST_ROWS = 20
MOST_REASONS = 3
CAUSES = {
    "memory": "that would not fit in memory",
    "slower": "that would be slower",
    "not_tried": "that were not tried",
    "invalid": "that do not apply to this model",
}


@dataclass(frozen=True, kw_only=True)
class Candidate(Record):
    """One strategy, with what was predicted and measured for it."""

    strategy: str
    status: Literal["ok", "unverified", "failed", "wrong", "pruned", "invalid"]
    checked_against: str | None = None
    reason: str | None = None
    ErrorType: str | None = None
    pruned_by: Literal["memory", "slower", "not_tried"] | None = None
    predicted_samples_per_second: float | None = None
    predicted_tokens_per_second: float | None = None
    predicted_mfu: float | None = None
    predicted_phase_seconds: dict[str, float] | None = None
    predicted_days: float | None = None
    predicted_gpu_hours: float | None = None
    peak_bytes: int | None = None
    estimated_peak_bytes: int | None = None
    memory: dict[str, int] | None = None
    launches: int | None = None
    memory_bound_bytes: int | None = None
    samples_per_second: float | None = None
    samples_per_second_low: float | None = None
    samples_per_second_high: float | None = None
    runs: int = 0
    phase_seconds: dict[str, float] | None = None
    collective_bytes: dict[str, int] | None = None
    # Its saved trial, relative to the ranking's `out`.
    trial: str | None = None


@dataclass(frozen=True, kw_only=True)
class ScalingRow(Record):
    """The best strategy for one number of devices and one batch size, or None if nothing fits."""

    devices: int
    batch_size: int
    best: Candidate | None


@dataclass(frozen=True, kw_only=True, repr=False)
class Ranking(Displayed, Record):
    """The candidates of a search, the best first."""

    schema_version: int
    best: Candidate
    candidates: list[Candidate]
    tied: list[str]
    caveats: list[str]
    notes: list[str]
    trials_run: int
    parameter_count: int | None = None
    scaling: list[ScalingRow]
    # The folder that holds the report, the exported configurations and the trials.
    out: Path | None

    def _blocks(self) -> list[Table | str]:
        shown: list[Candidate] = []
        rest: Counter[str] = Counter()
        for one in self.candidates:
            was_skipped = one.status == "invalid" or (one.status == "pruned" and not one.runs)
            if len(shown) < MOST_ROWS and (not was_skipped or len(self.candidates) <= MOST_ROWS):
                shown.append(one)
            else:
                rest[CAUSES.get(one.pruned_by or one.status, f"with status {one.status}")] += 1
        table = Table(
            Column("Strategy", [one.strategy for one in shown]),
            Column("Status", [one.status for one in shown]),
            *figures(shown),
            Column("Reason", [one.reason for one in shown]),
        )
        others = ", ".join(f"{count} {cause}" for cause, count in rest.most_common())
        scaling = Table(
            Column("Devices", [row.devices for row in self.scaling]),
            Column("Batch", [row.batch_size for row in self.scaling]),
            Column("Strategy", [x.best.strategy if x.best else "none fits" for x in self.scaling]),
            *figures([row.best for row in self.scaling]),
        )
        blocks: list[Table | str] = [table, others and f"Not shown: {others}."]
        return [*blocks, *[scaling] * bool(self.scaling), "\n".join(self._conclusion())]

    def _conclusion(self) -> list[str]:
        best = self.best
        if best.status == "unverified":
            lines = [f"UNVERIFIED: {best.strategy} is the fastest, but {best.reason}."]
        else:
            checked = best.checked_against and f", checked against {best.checked_against}"
            lines = [f"Best: {best.strategy}{checked or ''}."]
        if self.tied:
            lines.append(f"It could not be told apart from {' or '.join(self.tied)}.")
        report = [f"Report: {self.out / 'report.html'}"] if self.out else []
        return [*lines, *self.caveats, *self.notes, *report]


def figures(candidates: Sequence[Candidate | None]) -> list[Column]:
    def values(name: str) -> list[Any]:
        return [one and getattr(one, name) for one in candidates]

    was_measured = any(values("samples_per_second"))
    if was_measured or not any(values("predicted_tokens_per_second")):
        predictions = [
            Column("Predicted samples/s", values("predicted_samples_per_second"), format_number)
        ]
    else:
        predictions = [
            Column("Predicted tokens/s", values("predicted_tokens_per_second"), format_number),
            Column("MFU", values("predicted_mfu"), format_share),
        ]
    return [
        Column("Samples/s", values("samples_per_second"), format_number),
        *predictions,
        Column("Memory per rank", values("peak_bytes"), format_bytes),
        Column("Days", values("predicted_days"), format_number),
        Column("GPU-hours", values("predicted_gpu_hours"), format_number),
    ]


def no_winner(candidates: list[Candidate], document: dict[str, Any]) -> NoWinnerError:
    def promise(one: Candidate) -> tuple[bool, bool, float]:
        """Those that ran come first, and then those that are closest to fitting."""
        size = one.peak_bytes or one.estimated_peak_bytes or float("inf")
        return one.status not in ("failed", "wrong"), one.status == "invalid", size

    closest = sorted(candidates, key=promise)[:MOST_REASONS]
    lines = [f"{one.strategy}: {one.ErrorType or one.status}: {one.reason}" for one in closest]
    if len(candidates) > len(closest):
        lines.append(f"The exception's `candidates` has {len(candidates) - len(closest)} more.")
    error = NoWinnerError("\n  ".join(["no strategy is usable", *lines]), document)
    error.candidates = candidates
    return error


def parse_ranking(document: dict[str, Any], out: Path | None) -> Ranking:
    candidates = [from_json(Candidate, one) for one in document["candidates"]]
    if document["best"] is None:
        raise no_winner(candidates, document)
    scaling = [
        from_json(ScalingRow, row, best=row["best"] and from_json(Candidate, row["best"]))
        for row in document.get("scaling", [])
    ]
    best = from_json(Candidate, document["best"])
    return from_json(Ranking, document, best=best, candidates=candidates, scaling=scaling, out=out)
