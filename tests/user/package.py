"""The Python package without PyTorch: package.py BUILD [TEST]..."""

import contextlib
import dataclasses
import html.parser
import io
import json
import os
import pickle
import pty
import signal
import subprocess
import sys
from pathlib import Path

import harness
from harness import ROOT, InEmptyFolder

MLP = {"layers": 2, "dimension": 16}
GPT = {"layers": 2, "dimension": 64, "seq_len": 16, "vocab_size": 64}
ENDLESS = "layers=2, dimension=256, batch_size=256"


def setUpModule():
    global shakedown
    import shakedown


def command_line(*words):
    run = subprocess.run(["shakedown", *words, "--json"], capture_output=True, text=True)
    return json.loads(run.stdout)


class Results(InEmptyFolder):
    def assert_has_every_key(self, record, but=()):
        names = {field.name for field in dataclasses.fields(record)}
        self.assertEqual(set(record.json) - names - set(but), set())

    def test_plan_gives_what_the_command_prints(self):
        flags = {"hardware": "a100-80gb", "devices": [2, 4], "tokens": 1e9, "quiet": True}
        ranking = shakedown.plan("gpt2", **GPT, **flags, space={"zero": [0, 1], "sp": False})
        words = [f"--{name}={value}" for name, value in GPT.items()]
        words += ["--hardware=a100-80gb", "--devices=2,4", "--tokens=1B", "--space=zero=0:1,sp=0"]
        printed = command_line("plan", "--model=gpt2", *words)
        self.assertEqual(ranking.json, printed)
        self.assertEqual(ranking.best.peak_bytes, printed["best"]["peak_bytes"])
        self.assertEqual([row.devices for row in ranking.scaling], [2, 4])
        for record in (ranking, *ranking.candidates, *ranking.scaling):
            self.assert_has_every_key(record)
        self.assertRegex(repr(ranking), r"(?s)Strategy +Status.*GPU-hours.*Devices +Batch")
        self.assertEqual(pickle.loads(pickle.dumps(ranking)), ranking)
        self.assertNotIn("torch", sys.modules)

    def test_tune_resumes_and_its_winner_trains(self):
        flags = {**MLP, "space": "tp=1,pp=1,zero=0,recompute=none,micro_batch=4", "quiet": True}
        flags |= {"profile_start_step": 1, "profile_end_step": 4}
        Path("search-1").touch()
        ranking = shakedown.tune("mlp", **flags)
        self.assertEqual((ranking.best.status, ranking.out), ("ok", self.folder / "search-2"))
        self.assert_has_every_key(ranking.best)
        self.assertEqual(shakedown.tune("mlp", **flags, out="search-2").trials_run, 0)

        run = shakedown.train(
            "mlp", **MLP, strategy=ranking.best.strategy, steps=3, out="run", quiet=True
        )
        self.assertEqual((run.steps, len(run.losses), run.out), (3, 3, self.folder / "run"))
        self.assert_has_every_key(run, but=["ErrorType", "error_message"])
        self.assertIn(f"{run.losses[-1]:.5g}", repr(run))

        profile = shakedown.profile(ranking.out / ranking.best.trial, quiet=True)
        for record in (profile, *profile.trials, *profile.findings):
            self.assert_has_every_key(record, but=["ErrorType", "error_message"])
        self.assertEqual(profile.trials[0].memory["peak_bytes"], ranking.best.peak_bytes)
        self.assertRegex(repr(profile), r"(?s)The costliest op.*Roofline.*optimizer state")

    def test_bench_takes_strategies_as_text_and_as_dicts(self):
        ranking = shakedown.bench(
            "mlp", **MLP, strategy=["tp=2", {"dp": 2, "zero": 1}], no_fusion=False, quiet=True
        )
        self.assertEqual({one.strategy for one in ranking.candidates}, {"dp=1,tp=2", "dp=2,zero=1"})
        self.assertGreater(ranking.best.samples_per_second, 0)

    def test_check_passes_and_then_raises(self):
        pack = ["pack", "--model=mlp", "--dimension=8", "--out=-trial", "--overwrite"]
        command_line(*pack)
        self.assertEqual(shakedown.check("-trial", record=True, quiet=True).counts["recorded"], 1)
        report = shakedown.check([Path("-trial")], require_record=True, quiet=True)
        self.assertEqual([one.status for one in report.programs], ["passed"])
        self.assert_has_every_key(report)
        self.assert_has_every_key(report.programs[0])
        command_line(*pack, "--learning_rate=0.1")
        with self.assertRaisesRegex(shakedown.CheckFailedError, "-trial +failed") as raised:
            shakedown.check("-trial", quiet=True)
        self.assertFalse(raised.exception.report.passed)

    def test_a_users_text_stays_text_in_html(self):
        class Tags(html.parser.HTMLParser):
            def handle_starttag(self, tag, _attributes):
                tags.add(tag)

        command_line("pack", "--model=mlp", "--dimension=8", "--out=<script>")
        ranking = shakedown.plan("mlp", **MLP, hardware="l40s", out="<script>2", quiet=True)
        for result in (ranking, shakedown.check("<script>", quiet=True)):
            tags = set()
            Tags().feed(result._repr_html_())
            self.assertIn("td", tags)
            self.assertNotIn("script", tags)
            self.assertIn("&lt;script&gt;", result._repr_html_())


class Errors(InEmptyFolder):
    def test_each_error_class_has_an_exception(self):
        schema = json.loads((ROOT / "docs/result.schema.json").read_text())
        for name in filter(None, schema["properties"]["ErrorType"]["enum"]):
            error = shakedown.errors.error_in({"ErrorType": name, "error_message": "why"})
            self.assertIs(type(error), getattr(shakedown, name))

    def test_bad_input_names_its_cause_and_leaves_nothing(self):
        archive = ROOT / "tests/data/archives/unsupported.pt2"
        usage = shakedown.UsageError
        for model, flags, kind, text in (
            ("mlp", {"max_trial": 1}, usage, "max_trials"),
            ("mlp", {"exhaustiv": False}, usage, "exhaustive"),
            ("mlp", {"overlap": False}, usage, "auto"),
            ("mlp", {"data": []}, usage, "data is empty"),
            ("mlp", {"json": True}, usage, "not a keyword"),
            ("mlp", {"inputs": {"x": 1}}, usage, "feed"),
            (3, {}, usage, "not a int"),
            (Path("mlp"), {}, shakedown.NotFoundError, "mlp"),
            (archive, {}, shakedown.UnimplementedError, "aten"),
        ):
            with self.subTest(flags), self.assertRaisesRegex(kind, text):
                shakedown.tune(model, **flags, quiet=True)
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_no_winner_has_the_candidates(self):
        with self.assertRaisesRegex(shakedown.NoWinnerError, "ResourceExhausted") as raised:
            shakedown.bench("mlp", **MLP, strategy="dp=2", memory_limit="16B", quiet=True)
        self.assertEqual([one.status for one in raised.exception.candidates], ["failed"])

    def test_a_failed_training_run_has_its_losses(self):
        with self.assertRaises(shakedown.PreconditionNotMetError) as raised:
            shakedown.train("mlp", **MLP, optimizer="sgd", learning_rate=1e8, quiet=True)
        self.assertTrue(raised.exception.json["losses"])


class Processes(InEmptyFolder):
    def start(self, call, **options):
        """Returns once the ranks run. Python has a process group of its own, as in a shell."""
        python = subprocess.Popen(
            [sys.executable, "-B", "-c", f"import shakedown; shakedown.{call}"],
            **{"stderr": subprocess.PIPE, "text": True, "start_new_session": True} | options,
        )
        self.enterContext(python)
        self.addCleanup(python.kill)
        # Python, the command, and a supervisor and a worker for each of two ranks.
        self.wait_until(lambda: len(self.processes()) >= 6, "the ranks")
        return python

    def start_training(self):
        python = self.start(f"train('mlp', {ENDLESS}, steps=10**7, out='run')")
        self.assertRegex(python.stderr.readline(), r"^\[\d+/10000000")
        return python

    def test_ctrl_c_ends_a_search_and_its_ranks(self):
        python = self.start(f"tune('mlp', {ENDLESS}, profile_end_step=10**7)")
        os.killpg(python.pid, signal.SIGINT)
        self.assertRegex(python.communicate()[1], "KeyboardInterrupt\n$")
        self.assertEqual(self.processes(), [])

    def test_ctrl_c_saves_a_checkpoint(self):
        python = self.start_training()
        os.killpg(python.pid, signal.SIGINT)
        self.assertRegex(python.communicate()[1], "(?s)saving before it stops\n.*KeyboardInterrupt")
        self.assertEqual(self.processes(), [])
        self.assertTrue(list(self.folder.glob("run/checkpoint-*")))

    def test_a_second_ctrl_c_does_not_wait_for_a_stuck_rank(self):
        python = self.start_training()
        # One step can then never end, so the checkpoint cannot be saved.
        os.kill(max(self.processes()), signal.SIGSTOP)
        os.killpg(python.pid, signal.SIGINT)
        self.wait_until(
            lambda: "Interrupt again" in python.stderr.readline(), "the first to be seen"
        )
        os.killpg(python.pid, signal.SIGINT)
        self.assertRegex(python.communicate(timeout=60)[1], "KeyboardInterrupt\n$")
        self.assertEqual(self.processes(), [])

    def test_training_saves_and_ends_when_python_is_killed(self):
        self.start_training().kill()
        self.wait_until(lambda: not self.processes(), "the ranks to end")
        self.assertTrue(list(self.folder.glob("run/checkpoint-*")))
        # Only the killed Python could have removed this.
        for folder in self.scratch.iterdir():
            folder.rmdir()

    def test_a_killed_command_is_a_fatal_error(self):
        python = self.start_training()
        children = Path(f"/proc/{python.pid}/task/{python.pid}/children").read_text()
        os.kill(int(children), signal.SIGKILL)
        self.assertRegex(python.communicate()[1], r"FatalError: shakedown train .*\(Killed\)")
        self.wait_until(lambda: not self.processes(), "the ranks to end")

    def test_the_command_keeps_its_exit_status(self):
        run = subprocess.run([sys.executable, "-Bm", "shakedown", "tuen"], capture_output=True)
        self.assertEqual(run.returncode, 2)
        self.assertIn(b"tune", run.stderr)


class Progress(InEmptyFolder):
    def test_a_terminal_gets_a_bar_that_is_cleared(self):
        ours, theirs = pty.openpty()
        script = "import shakedown; shakedown.train('mlp', dimension=8, steps=3)"
        variables = os.environ | {"TERM": "xterm", "NO_COLOR": ""}
        subprocess.run([sys.executable, "-Bc", script], stderr=theirs, env=variables, check=True)
        os.close(theirs)
        with open(ours, "rb", buffering=0) as screen:
            self.assertRegex(screen.read(4096), rb"\r\x1b\[K\[#{20}\] 3/3[^\n]*\r\x1b\[K$")

    def test_anything_else_gets_lines_unless_it_is_quiet(self):
        for quiet, expected in ((False, r"(?m)^\[3/3.*loss"), (True, "^$")):
            with contextlib.redirect_stderr(io.StringIO()) as said:
                shakedown.train("mlp", **MLP, steps=3, quiet=quiet)
            self.assertRegex(said.getvalue(), expected)


if __name__ == "__main__":
    harness.main()
