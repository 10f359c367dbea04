"""Finds the fastest way to parallelize a model's training.

    ranking = shakedown.tune(module, inputs)
    shakedown.train(module, inputs, strategy=ranking.best.strategy, data="train.bin", out="run")

Each function runs the `shakedown` command of the same name, and its keywords are that command's
flags. PyTorch is needed only to pass a module.
"""

from .commands import bench, check, plan, profile, train, tune
from .errors import (
    AlreadyExistsError,
    CheckFailedError,
    ExecutionTimeoutError,
    ExportError,
    ExternalError,
    FatalError,
    InvalidArgumentError,
    NotFoundError,
    NoWinnerError,
    OutOfRangeError,
    PermissionDeniedError,
    PreconditionNotMetError,
    ResourceExhaustedError,
    ShakedownError,
    UnavailableError,
    UnimplementedError,
    UsageError,
)
from .exporting import export
from .profiles import Finding, Profile, TrialProfile
from .ranking import Candidate, Ranking, ScalingRow
from .results import CheckedProgram, CheckReport, Training

__all__ = [
    "AlreadyExistsError",
    "Candidate",
    "CheckFailedError",
    "CheckReport",
    "CheckedProgram",
    "ExecutionTimeoutError",
    "ExportError",
    "ExternalError",
    "FatalError",
    "Finding",
    "InvalidArgumentError",
    "NoWinnerError",
    "NotFoundError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "PreconditionNotMetError",
    "Profile",
    "Ranking",
    "ResourceExhaustedError",
    "ScalingRow",
    "ShakedownError",
    "Training",
    "TrialProfile",
    "UnavailableError",
    "UnimplementedError",
    "UsageError",
    "bench",
    "check",
    "export",
    "plan",
    "profile",
    "train",
    "tune",
]
