"""Does what the README, the docs and the examples say: manual.py BUILD [TEST]..."""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import jsonschema

ROOT = Path(__file__).resolve().parents[2]
BINARIES = Path(sys.argv[1]).resolve() / "bin"
SCHEMA = json.loads((ROOT / "docs/result.schema.json").read_text())


def closed(schema):
    """The same schema, but refusing the keys that it does not list."""
    if "properties" not in schema:
        return schema
    properties = {key: closed(part) for key, part in schema["properties"].items()}
    return {**schema, "properties": properties, "additionalProperties": False}


VALIDATOR = jsonschema.Draft202012Validator(closed(SCHEMA))


class InEmptyFolder(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def shell(self, script, status=0):
        variables = {
            "PATH": f"{BINARIES}:{os.environ['PATH']}",
            "CUDA_VISIBLE_DEVICES": "",
            "XDG_CACHE_HOME": str(self.folder / "cache"),
        }
        run = subprocess.run(
            ["sh", "-ec", script],
            cwd=self.folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        self.assertEqual(run.returncode, status, f"{script}\n{run.stdout}\n{run.stderr}")
        return run.stdout

    def validate_results(self):
        files = list(self.folder.rglob("result.json"))
        self.assertTrue(files)
        for file in files:
            VALIDATOR.validate(json.loads(file.read_text()))


class Readme(InEmptyFolder):
    def test_its_commands_work(self):
        # tools/run would build again, and then start this program.
        for link, target in (("tools/run", BINARIES / "shakedown"), ("build/bin", BINARIES)):
            (self.folder / link).parent.mkdir()
            (self.folder / link).symlink_to(target)
        first, *others = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
        # tools/test, which started this, has run the other one.
        self.assertEqual(re.sub("#.*", "", first).split(), ["tools/run", "tools/test"])
        for block in others:
            self.shell(block)
        self.validate_results()


class Examples(InEmptyFolder):
    def test_debugging_finds_the_op(self):
        said = self.shell(f"'{ROOT}/examples/debug_a_trial.sh'")
        self.assertIn("The recorded outcome recurred", said)
        self.assertIn("bad_value", json.loads((self.folder / "debug/result.json").read_text()))
        self.validate_results()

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
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
            for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
                file = page.parent / path if path else page
                text = file.read_text().lower() if anchor and file.exists() else ""
                headings = re.findall(r"^#+ (.*)", text, re.M)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                if not file.exists() or anchor not in ["", *anchors]:
                    broken.append(f"{page.name}: {path}#{anchor}")
        self.assertEqual(broken, [])


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])
