"""Whether a trial's result agrees with the CPU's. Each function raises CheckFailed if it does not.

`exact` is the CPU's serial fp32 run. `rounded` is a second CPU run that differs from it only by
rounding, which shows how much of that each tensor amplifies.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any

from bundle.host import CheckFailed


@dataclass(frozen=True)
class Tolerance:
    loss: float
    gradient: float
    # Adam's first step is the sign of each gradient, so rounding flips whole elements of it.
    update: float


TOLERANCES = {
    "fp32": Tolerance(1e-4, 1e-4, 1e-2),
    "fp16": Tolerance(5e-3, 1e-2, 0.5),
    "bf16": Tolerance(2e-2, 5e-2, 0.75),
}
# A tensor may be off by this multiple of what rounding alone does to it, up to the cap. Past the
# cap it is noise, as is the gradient of attention's key bias, and need only be finite.
ROUNDING_FACTOR = 3
CAP = 0.75


def numbers(values: list[float | None]) -> list[float]:
    """JSON has null for a number that is not finite."""
    return [math.nan if value is None else value for value in values]


def relative_error(sketch: list[float | None], right: list[float]) -> float:
    """A sketch is linear and keeps lengths in proportion, so this estimates the tensors' error."""
    error, size = math.dist(numbers(sketch), right), math.hypot(*right)
    return error / size if size else 0 if error == 0 else math.inf


def worst_error(key: str, tolerance: float, ours: Any, exact: Any, rounded: Any) -> float:
    """Over the tensors under one key of the results."""
    errors = []
    for name, right in exact[key].items():
        if name not in ours[key] or None in ours[key][name]:
            raise CheckFailed(f"{key} of {name} is missing or not finite")
        allowed = max(tolerance, ROUNDING_FACTOR * relative_error(rounded[key][name], right))
        if allowed > CAP:
            continue
        errors.append(relative_error(ours[key][name], right))
        if not errors[-1] <= allowed:
            raise CheckFailed(
                f"{key} of {name} is off by {errors[-1]:.2g}, where {allowed:.2g} is allowed"
            )
    if 2 * len(errors) <= len(exact[key]):
        raise CheckFailed(f"most {key} of the CPU's own runs disagree")
    return max(errors)


def updating_losses(result: Any) -> list[float]:
    """Without the losses of steps that overflowed. On one batch, the next step repeats those."""
    losses = numbers(result["losses"])
    if not result.get("skipped_steps"):
        return losses
    return [loss for loss, _ in itertools.groupby(losses)]


def compare(precision: str, ours: Any, exact: Any, rounded: Any) -> str:
    tolerance = TOLERANCES[precision]
    gradient = worst_error("gradient_sketches", tolerance.gradient, ours, exact, rounded)
    update = worst_error("update_sketches", tolerance.update, ours, exact, rounded)
    pairs = zip(updating_losses(ours), exact["losses"], strict=False)
    errors = [abs(loss - right) / abs(right) for loss, right in pairs]
    if len(errors) < 2 or not all(error <= tolerance.loss for error in errors):
        raise CheckFailed(f"its losses are {ours['losses']}, and the CPU's {exact['losses']}")
    return f"errors: loss {max(errors):.0e}, gradient {gradient:.0e}, update {update:.0e}"


def require_vendor_kernels(result: Any) -> None:
    for each in result["fallbacks"]:
        if not each["expected"]:
            raise CheckFailed(f"{each['library']} did not run {each['op']}: {each['reason']}")
