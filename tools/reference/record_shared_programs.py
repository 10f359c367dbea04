"""Records what Paddle computes from each real program in ../shared/programs that has weights."""

import argparse
import json
from pathlib import Path

import numpy as np
import paddle

BATCH = 2
# Keep these, and waves(), in step with tests/tuner/import/saved_models_test.cc.
SAMPLES = 64
STRIDE = 1_000_003
# These have no weights.
WITHOUT_OUTPUTS = {"lac_gru", "mobilenet_v1"}


def waves(shape: list[int]) -> np.ndarray:
    return np.cos(0.7 * np.arange(np.prod(shape))).astype("float32").reshape(shape)


def run(model: Path) -> dict[str, object]:
    combined = model.with_suffix(".pdiparams")
    executor = paddle.static.Executor(paddle.CPUPlace())
    with paddle.static.scope_guard(paddle.static.Scope()):
        program, names, targets = paddle.static.load_inference_model(
            str(model.parent),
            executor,
            model_filename=model.name,
            params_filename=combined.name if combined.exists() else None,
        )
        declared = {name: program.global_block().var(name).shape for name in names}
        shapes = {
            name: [BATCH if size < 0 else size for size in dims] for name, dims in declared.items()
        }
        # A softmax that is saturated would hide most errors, so its input is recorded too.
        ops = program.global_block().ops
        logits = [op.input("X")[0] for op in ops if op.type == "softmax"]
        targets = [target.name for target in targets] + logits
        outputs = executor.run(
            program, {name: waves(shape) for name, shape in shapes.items()}, targets
        )
    samples = {}
    for target, output in zip(targets, outputs, strict=True):
        count = min(SAMPLES, output.size)
        chosen = output.ravel()[np.arange(count) * STRIDE % output.size]
        samples[target] = {"size": output.size, "samples": [float(f"{x:.8g}") for x in chosen]}
    return {"feeds": shapes, "outputs": samples}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path)
    parser.add_argument("record", type=Path)
    arguments = parser.parse_args()
    if not arguments.programs.is_dir():
        print(f"skipped {arguments.record.name}: {arguments.programs} is absent")
        return
    paddle.enable_static()
    models = [*arguments.programs.glob("*/__model__"), *arguments.programs.glob("*/*.pdmodel")]
    # One line a program, so that the file diffs well.
    lines = ",\n".join(
        f'"{model.parent.name}/{model.name}": {json.dumps(run(model), allow_nan=False)}'
        for model in sorted(models)
        if model.parent.name not in WITHOUT_OUTPUTS
    )
    arguments.record.write_text(
        f'{{"version": 1, "paddle": "{paddle.__version__}", "programs": {{\n{lines}\n}}}}\n'
    )


if __name__ == "__main__":
    main()
