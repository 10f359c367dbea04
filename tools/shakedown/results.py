"""What `train` and `check` return. docs/formats.md explains each key."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from .errors import NotFoundError
from .records import Record
from .tables import Column, Displayed, Table, format_bytes, format_number


@dataclass(frozen=True, kw_only=True, repr=False)
class Training(Displayed, Record):
    """A training run that reached its last step."""

    schema_version: int
    model: str
    strategy: str
    device: str
    parameter_count: int
    # A resumed run starts at `first_step`, and so do its `losses`.
    first_step: int
    steps: int
    losses: list[float]
    validation_steps: list[int]
    validation_losses: list[float]
    samples_per_second: float
    tokens_per_second: float | None
    model_tflops_per_second: float
    hardware_tflops_per_second: float
    peak_bytes: int
    outside_arena_bytes: int
    host_bytes_before: int
    host_peak_bytes: int
    host_bytes_after: int
    skipped_steps: int
    # These three are None if nothing was saved.
    out: Path | None
    checkpoint_steps: int | None
    # None also if a module or an array was passed, since only the same call resumes such a run.
    resume_command: str | None

    def state_dict(self) -> dict[str, Any]:
        """The trained weights as PyTorch tensors, for `module.load_state_dict`."""
        if self.out is None:
            raise NotFoundError("the run saved no weights; give train() a folder as `out`")
        if (self.out / "adapter_config.json").exists():
            raise NotFoundError(
                "a LoRA run saves only its adapters; load them with "
                f"peft.PeftModel.from_pretrained(module, {str(self.out)!r})"
            )
        from safetensors.torch import load_file

        return dict(load_file(self.out / "model.safetensors"))

    def _blocks(self) -> list[Table | str]:
        lines = [
            f"Trained to step {self.steps} under {self.strategy} on {self.device}, at "
            f"{format_number(self.samples_per_second)} samples/s in "
            f"{format_bytes(self.peak_bytes)} per rank."
        ]
        if self.losses:
            lines.append(f"The loss went from {self.losses[0]:.5g} to {self.losses[-1]:.5g}.")
        if self.validation_losses:
            lines.append(f"The last validation loss was {self.validation_losses[-1]:.5g}.")
        if self.out:
            lines.append(f"The weights and the checkpoint are in {self.out}.")
        return ["\n".join(lines)]


@dataclass(frozen=True, kw_only=True)
class CheckedProgram(Record):
    """The outcome of one program's check."""

    path: str
    status: Literal["passed", "recorded", "unrecorded", "skipped", "failed"]
    ErrorType: str | None
    reasons: list[str]
    notes: list[str]
    seconds: float
    observed: dict[str, Any] | None


@dataclass(frozen=True, kw_only=True, repr=False)
class CheckReport(Displayed, Record):
    """Whether saved programs still do what is on record."""

    schema_version: int
    passed: bool
    record_file: str | None
    counts: dict[str, int]
    programs: list[CheckedProgram]

    def _blocks(self) -> list[Table | str]:
        return [
            Table(
                Column("Program", [one.path for one in self.programs]),
                Column("Status", [one.status for one in self.programs]),
                Column("Details", ["; ".join(one.reasons + one.notes) for one in self.programs]),
            )
        ]
