"""gpu_check's comparison with the CPU passes rounding, and fails each planted fault."""

import copy
import random
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools"))
from bundle.agreement import compare
from bundle.host import CheckFailed
from bundle.op_table import sanitizer_findings

KEYS = ("gradient_sketches", "update_sketches")


def results(seed, rounding):
    """Ours, the exact one and the rounded one. The gradient of `noise` is nothing but rounding."""
    draw = random.Random(seed)
    exact = {"losses": [4.6, 3.9, 3.1, 2.4]}
    for key in KEYS:
        sizes = {"a": 1, "b": 1e-6, "c": 30, "noise": 1e-12}
        exact[key] = {name: [draw.gauss(0, s) for _ in range(16)] for name, s in sizes.items()}

    def rounded():
        result = {"losses": [x * (1 + draw.uniform(0, rounding)) for x in exact["losses"]]}
        for key in KEYS:
            result[key] = {
                name: [x * draw.gauss(1, 9 if name == "noise" else rounding) for x in sketch]
                for name, sketch in exact[key].items()
            }
        return result

    return rounded(), exact, rounded()


def scaled(key, name, factor):
    def plant(result):
        result[key][name] = [factor * x for x in result[key][name]]

    return plant


FAULTS = {
    "a small tensor's gradient is a fifth too large": scaled(KEYS[0], "b", 1.2),
    "no update": scaled(KEYS[1], "a", 0),
    "an update of the wrong sign": scaled(KEYS[1], "b", -1),
    "ten times the update": scaled(KEYS[1], "c", 10),
    "a missing gradient": lambda result: result[KEYS[0]].pop("a"),
    "a NaN among noise": lambda result: result[KEYS[0]].update(noise=[None] * 16),
    "a NaN loss": lambda result: result.update(losses=[4.6, 3.9, None, 2.4]),
    "a loss that does not fall": lambda result: result.update(losses=[4.6] * 4),
    "every step skipped": lambda result: result.update(losses=[4.6] * 4, skipped_steps=4),
}


class Agreement(unittest.TestCase):
    def test_rounding_passes_and_faults_do_not(self):
        for precision, rounding in (("fp32", 1e-6), ("fp16", 1e-3), ("bf16", 1e-2)):
            for seed in range(20):
                ours, exact, rounded = results(seed, rounding)
                self.assertIn("errors", compare(precision, ours, exact, rounded))
                for name, plant in FAULTS.items():
                    faulty = copy.deepcopy(ours)
                    plant(faulty)
                    with self.subTest(name, precision=precision), self.assertRaises(CheckFailed):
                        compare(precision, faulty, exact, rounded)

    def test_skipped_steps_delay_the_losses(self):
        ours, exact, rounded = results(0, 1e-3)
        ours.update(losses=[ours["losses"][0]] * 2 + ours["losses"][:2], skipped_steps=2)
        self.assertIn("errors", compare("fp16", ours, exact, rounded))

    def test_a_reference_that_is_all_noise_passes_nothing(self):
        ours, exact, _ = results(0, 1e-2)
        with self.assertRaisesRegex(CheckFailed, "own runs disagree"):
            compare("bf16", ours, exact, results(0, 5)[2])

    def test_only_the_sanitizers_reports_are_findings(self):
        clean = "========= COMPUTE-SANITIZER\nBuild 1\n========= ERROR SUMMARY: 0 errors\n"
        self.assertEqual(sanitizer_findings(clean), [])
        report = "Invalid __global__ write of size 4 bytes"
        self.assertEqual(sanitizer_findings(f"{clean}========= {report}\n=========\n"), [report])


if __name__ == "__main__":
    unittest.main()
