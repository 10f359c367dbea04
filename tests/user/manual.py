"""Does what the README, the docs and the examples say: manual.py BUILD [TEST]..."""

import json
import re
import shutil
import subprocess
import sys
import unittest

import harness
import jsonschema
from harness import ROOT

SCHEMA = json.loads((ROOT / "docs/result.schema.json").read_text())


def closed(schema):
    """The same schema, but refusing the keys that it does not list."""
    if "properties" not in schema:
        return schema
    properties = {key: closed(part) for key, part in schema["properties"].items()}
    return {**schema, "properties": properties, "additionalProperties": False}


VALIDATOR = jsonschema.Draft202012Validator(closed(SCHEMA))


class InEmptyFolder(harness.InEmptyFolder):
    def shell(self, script, status=0):
        run = subprocess.run(["sh", "-ec", script], capture_output=True, text=True)
        self.assertEqual(run.returncode, status, f"{script}\n{run.stdout}\n{run.stderr}")
        return run.stdout

    def validate_results(self):
        files = list(self.folder.rglob("result.json"))
        self.assertTrue(files)
        for file in files:
            VALIDATOR.validate(json.loads(file.read_text()))


class WalkThroughs(InEmptyFolder):
    def follow(self, page):
        """Runs the page's shell blocks, and returns what each printed."""
        return [
            self.shell(block, status=1 if "# Fails" in block else 0)
            for block in harness.code_blocks(f"docs/{page}", "sh")
        ]

    def test_size_a_cluster(self):
        _, sizes, own, exported = self.follow("size_a_cluster.md")
        self.assertIn("8,030,261,248 parameters", sizes)
        self.assertRegex(sizes, r"\n +32 +128 .* GiB")
        self.assertRegex(own, r"(?s)tensor-parallel collectives.*dp=32\S* +pruned .*it needs")
        self.assertRegex(exported, r"--tensor-model-parallel-size \d+ .*--global-batch-size 128")

    def test_tune_your_model_from_the_recorded_archive(self):
        """package_torch.py also runs the first and last blocks, which need PyTorch."""
        shutil.copy(ROOT / "tests/data/walk_through/model.pt2", "model.pt2")
        blocks = harness.code_blocks("docs/tune_your_model.md", "python")[1:-1]
        checks = "assert ranking.best.status == 'ok' and run.losses[-1] < run.losses[0] - 2"
        run = subprocess.run([sys.executable, "-Bc", "".join(blocks) + checks], capture_output=True)
        self.assertEqual(run.returncode, 0, run.stdout + run.stderr)
        self.validate_results()

    def test_debug_a_trial(self):
        slow, both, memory, _, replayed, op, cause = self.follow("debug_a_trial.md")
        self.assertRegex(slow, r"(?s)The costliest op is.*send_recv")
        self.assertIn("The numbers agree", both)
        self.assertRegex(memory, r"(?s)ResourceExhaustedError.*activations")
        self.assertIn("The recorded outcome recurred", replayed)
        self.assertRegex(op, r"op matmul_v2 in fc.1 wrote infinity")
        self.assertTrue(list(self.folder.glob("debug/bad_op_inputs.0/*.npy")))
        self.assertIn("The numbers first differ in step 0 at learning_rate", cause)
        self.validate_results()


class Examples(InEmptyFolder):
    def test_ci_passes_and_then_sees_a_change(self):
        said = self.shell(f"'{ROOT}/examples/check_in_ci.sh'")
        self.assertRegex(said, r"(?s)2 passed.*failed +programs/mlp")
        self.assertIn("<failure", (self.folder / "programs.xml").read_text())


class Results(InEmptyFolder):
    def test_every_kind_of_ending_fits(self):
        jsonschema.Draft202012Validator.check_schema(SCHEMA)
        self.shell("shakedown pack --out t --model mlp -d 8 --strategy dp=2,precision=fp16")
        for arguments, status in (
            ("t --digest", 0),
            ("t --only_rank 1", 0),
            ("t --memory_limit 16B", 1),
            ("t --profile_end_step 0", 1),
            ("absent", 1),
            ("t --mistake", 2),
        ):
            with self.subTest(arguments):
                result = self.shell(f"shakedown replay --json {arguments}", status)
                VALIDATOR.validate(json.loads(result))

    def test_stored_results_fit_and_wrong_ones_do_not(self):
        files = list(ROOT.glob("tests/data/v*/trial/result.json"))
        self.assertTrue(files)
        for file in files:
            result = json.loads(file.read_text())
            VALIDATOR.validate(result)
            for change in ({"Throughput": -1}, {"ErrorType": "FatalError"}, {"losses": ["1"]}):
                self.assertFalse(VALIDATOR.is_valid(result | change), change)


class Links(unittest.TestCase):
    def test_each_names_a_file_and_a_heading(self):
        broken = []
        for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
            for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
                file = page.parent / path if path else page
                text = file.read_text().lower() if anchor and file.exists() else ""
                headings = re.findall(r"^#+ (.*)", text, re.M)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                if not file.exists() or anchor not in ["", *anchors]:
                    broken.append(f"{page.name}: {path}#{anchor}")
        self.assertEqual(broken, [])


if __name__ == "__main__":
    harness.main()
