"""The bridge from PaddlePaddle to Shakedown."""

from .binaries import ShakedownError
from .export import export_trial
from .tuner import use_in_tuner

__all__ = ["ShakedownError", "export_trial", "use_in_tuner"]
