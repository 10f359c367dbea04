"""Trials and searches on four hosts, under real launchers: launchers.py BINARIES [TEST]..."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
import unittest
from pathlib import Path

import hosts

BINARIES = Path(sys.argv[1]).resolve()
SHAKEDOWN, TRIAL = BINARIES / "shakedown", BINARIES / "shakedown-trial"
STEPS = ["--profile_start_step=1", "--profile_end_step=5"]
RECIPE = [*hosts.MODEL, "--dropout=0.1", "--clip_norm=1"]
WORK = Path("/run/work with spaces and é")

# mpirun calls it as it would ssh.
REMOTE_SHELL = """#!/bin/sh
host=$1 && shift
exec ip netns exec "$host" unshare --uts sh -c "hostname host${host##*.} && $*"
"""
# What a job script does: one torchrun on each host.
TORCHRUN_ON_EACH = """#!/bin/bash
trap 'kill $(jobs -p)' TERM
for host in 1 2 3 4; do
  ip netns exec 10.77.0.$host "$SHAKEDOWN_TORCHRUN" --nnodes 4 --node-rank $((host - 1)) \\
    --master-addr 10.77.0.1 --master-port 29500 --no-python "$@" &
done
wait
"""
SLURM_CONF = """ClusterName=test
SlurmctldHost=localhost
AuthType=auth/munge
AuthInfo=socket=/run/slurm/munge
SlurmUser=root
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm
SlurmctldPidFile=/run/slurm/controller.pid
SlurmdPidFile=/run/slurm/node.pid
ProctrackType=proctrack/pgid
MpiDefault=none
SlurmdParameters=config_overrides
NodeName=localhost CPUs=4
PartitionName=all Nodes=localhost Default=YES State=UP
"""


def script(name, text):
    file = Path("/run") / name
    file.write_text(text)
    file.chmod(0o755)
    return file


class InWorkFolder(unittest.TestCase):
    def setUp(self):
        WORK.mkdir()
        os.chdir(WORK)
        self.addCleanup(shutil.rmtree, WORK)
        self.addCleanup(hosts.require_no_process, 20)

    def answer(self, *words):
        return json.loads(hosts.run(SHAKEDOWN, *words, "--json", timeout=1500))

    def pack(self, folder, strategy, *flags):
        hosts.run(SHAKEDOWN, "pack", *RECIPE, f"--out={folder}", f"--strategy={strategy}", *flags)


class UnderLauncher:
    """`self.launcher` starts four processes."""

    def test_a_mixed_strategy_gives_the_serial_losses(self):
        self.pack("serial", "dp=1")
        serial = self.answer("replay", "serial", *STEPS)["losses"]
        for strategy, flags in [
            ("dp=2,tp=2,zero=3", []),
            ("tp=2,pp=2,micro_batch=1", [f"--rendezvous={self.rendezvous}"]),
        ]:
            self.pack(strategy, strategy)
            hosts.run(
                *self.launcher, TRIAL, "--ctx_filename", strategy, *STEPS, *flags, timeout=300
            )
            result = json.loads(Path(strategy, "result.json").read_text())
            self.assertEqual(len(result["losses"]), len(serial))
            for ours, wanted in zip(result["losses"], serial, strict=True):
                self.assertLessEqual(abs(ours - wanted), 1e-5 * wanted)
            on_hosts = re.search(r"on (\d) host", Path(strategy, "rank.3.log").read_text())
            self.assertEqual(int(on_hosts[1]), self.host_count)

    def test_profile_matches_the_collectives_of_all_hosts(self):
        self.pack("trial", "dp=2,tp=2")
        launcher = " ".join(map(str, self.launcher))
        found = self.answer("profile", "trial", f"--launcher={launcher}", *STEPS)["trials"][0]
        self.assertEqual([each["rank"] for each in found["ranks"]], [0, 1, 2, 3])
        self.assertTrue(found["collectives"])
        for collective in found["collectives"]:
            self.assertEqual(len(collective["ranks"]), 4)
            # No rank can have ended before its last peer arrived.
            self.assertTrue(all(each["transfer_seconds"] > 0 for each in collective["ranks"]))
        self.assertEqual(os.listdir(), ["trial"])

    def test_tune_names_a_winner(self):
        launcher = " ".join(map(str, self.launcher))
        flags = ["--out=search", "--space=zero=0,recompute=none,pp=1,tp=1:2,micro_batch=2", *STEPS]
        found = self.answer("tune", *RECIPE, f"--launcher={launcher}", *flags)
        self.assertIn("dp=2", found["best"]["strategy"])
        self.assertIn("4 rank(s)", Path("search/tune.log").read_text())
        self.assertFalse([each for each in found["candidates"] if each["status"] == "failed"])
        self.assertEqual(os.listdir(), ["search"])


class Mpirun(UnderLauncher, InWorkFolder):
    host_count = hosts.HOSTS
    rendezvous = "10.77.0.1:29400"

    def setUp(self):
        super().setUp()
        addresses = ",".join(hosts.address(host) for host in range(hosts.HOSTS))
        self.launcher = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "--host", addresses]
        self.launcher += ["--mca", "plm_rsh_agent", script("remote_shell", REMOTE_SHELL)]
        self.launcher += ["--mca", "plm_rsh_no_tree_spawn", "1", "--mca", "rtc", "^hwloc"]

    def test_bench_and_train_start_their_trials_through_it(self):
        launcher = f"--launcher={' '.join(map(str, self.launcher))} -n {{ranks}}"
        rows = self.answer("bench", *RECIPE, "--strategy=dp=3", "--strategy=tp=2", launcher, "-p2")
        self.assertEqual([row["status"] for row in rows["candidates"]], ["ok", "invalid"])
        for out, flags in (("spread", [launcher, "--devices=4"]), ("here", [])):
            self.answer("train", *RECIPE, "--strategy=dp=4", "--steps=3", f"--out={out}", *flags)
        weights = [Path(out, "model.safetensors").read_bytes() for out in ("spread", "here")]
        self.assertTrue(weights[0] == weights[1], "Gloo and shared memory give different bits")

    def test_a_killed_rank_is_blamed_and_not_those_that_mpirun_then_stops(self):
        self.pack("trial", "dp=4", "--learning_rate=0")
        words = [*self.launcher, TRIAL, "--ctx_filename=trial", "--profile_end_step=10000000"]
        with subprocess.Popen(words, stderr=subprocess.DEVNULL) as launcher:
            log = Path("trial/rank.2.log")
            hosts.wait_until(lambda: log.exists() and "step 3" in log.read_text(), "steps")
            os.kill(int(re.search(r"process (\d+)", log.read_text())[1]), 9)
            self.assertNotEqual(launcher.wait(60), 0)
        result = json.loads(Path("trial/result.json").read_text())
        self.assertEqual((result["ErrorType"], result["error_rank"]), ("UnavailableError", 2))


class Torchrun(UnderLauncher, InWorkFolder):
    host_count = hosts.HOSTS
    rendezvous = "launcher"

    def setUp(self):
        super().setUp()
        self.launcher = [script("torchrun_on_each", TORCHRUN_ON_EACH)]


class Srun(UnderLauncher, InWorkFolder):
    host_count = 1
    rendezvous = "127.0.0.1:29400"
    launcher = ("srun", "-n", "4")

    def setUp(self):
        super().setUp()
        state = Path("/run/slurm")
        state.mkdir()
        self.addCleanup(shutil.rmtree, state)
        os.environ["SLURM_CONF"] = str(state / "slurm.conf")
        (state / "slurm.conf").write_text(SLURM_CONF)
        (state / "key").write_bytes(os.urandom(64))
        munge = ["munged", "--foreground", "--force", f"--key-file={state}/key"]
        munge += [f"--{name}={state}/{name}" for name in ("pid-file", "seed-file")]
        for words in (
            [*munge, f"--socket={state}/munge"],
            ["slurmctld", "-D"],
            ["slurmd", "-D", "-N", "localhost"],
        ):
            daemon = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            self.addCleanup(daemon.wait)
            self.addCleanup(daemon.terminate)
            hosts.wait_until((state / "munge").exists, "munge")
        hosts.wait_until(lambda: "idle\n" in hosts.run("sinfo", "--format=%T"), "the node")


class ByHand(InWorkFolder):
    def start(self, rank, host, *flags):
        words = [*hosts.on(host), TRIAL, "--ctx_filename=trial", f"--rank={rank}", "--threads=1"]
        process = subprocess.Popen([*words, *flags], stderr=subprocess.DEVNULL)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def start_long_run(self, host_of, *flags):
        self.pack("trial", "dp=2,tp=2", "--learning_rate=0", "--overwrite")
        flags = ["--profile_end_step=10000000", "--timeout=3", *flags]
        ranks = [self.start(rank, host, *flags) for rank, host in enumerate(host_of)]
        log = Path("trial/rank.0.log")
        hosts.wait_until(lambda: log.exists() and "step 3" in log.read_text(), "steps")
        return ranks

    def test_a_partition_in_a_step_ends_every_rank(self):
        for flags, blamed in (([], None), (["--rendezvous=10.77.0.1:29400", "--token=ours"], 2)):
            ranks = self.start_long_run(range(4), *flags)
            hosts.cut_off(2)
            self.assertEqual([rank.wait(30) for rank in ranks], [1] * 4)
            hosts.reconnect(2)
            result = json.loads(Path("trial/result.json").read_text())
            self.assertEqual(result["ErrorType"], "ExecutionTimeoutError")
            self.assertEqual(result["error_rank"], blamed, result["error_message"])
            self.assertRegex(result["error_message"], r"in step \d+, at op \w*(reduce|gather)")

    def test_a_link_that_is_dead_from_the_start_blames_neither_end(self):
        self.pack("trial", "dp=2,tp=2", "--overwrite")
        # With its neighbours forgotten, a host learns within seconds that it has no route.
        hosts.reconnect(2)
        hosts.cut_off(2)
        self.addCleanup(hosts.reconnect, 2)
        ranks = [self.start(rank, rank, "--timeout=30") for rank in range(4)]
        self.assertEqual([rank.wait(60) for rank in ranks], [1] * 4)
        result = json.loads(Path("trial/result.json").read_text())
        self.assertEqual((result["ErrorType"], result["error_rank"]), ("UnavailableError", None))
        self.assertRegex(result["error_message"], r"rank \d reports: lost the connection")

    def test_a_rendezvous_by_name_listens_on_that_address_alone(self):
        self.start_long_run(range(4), "--rendezvous=host1:29400", "--token=sesame")
        listening = hosts.run(*hosts.on(0), "ss", "--no-header", "-tln", "sport", "29400")
        self.assertEqual(listening.split()[3], "10.77.0.1:29400")
        for pid in hosts.processes():
            self.assertNotIn(b"sesame", Path(f"/proc/{pid}/cmdline").read_bytes())

    def test_replay_mints_a_token_for_its_rendezvous(self):
        self.pack("trial", "dp=2", "--overwrite")
        result = self.answer("replay", "trial", "--rendezvous=10.77.0.254:29400", *STEPS)
        self.assertIsNone(result["ErrorType"])
        self.assertNotIn("--token=", json.dumps(result))

    def test_ranks_of_one_host_listen_on_nothing(self):
        self.start_long_run([0] * 4)
        self.assertEqual(hosts.run(*hosts.on(0), "ss", "--no-header", "-tul"), "")

    def test_two_hosts_with_two_ranks_each_give_the_bits_of_one_host(self):
        self.pack("trial", "dp=2,tp=2,precision=bf16")
        ranks = [self.start(rank, rank // 2, *STEPS, "--trace=trace.json") for rank in range(4)]
        self.assertEqual([rank.wait(120) for rank in ranks], [0] * 4)
        spread = json.loads(Path("trial/result.json").read_text())
        here = self.answer("replay", "trial", "--threads=1", *STEPS)
        self.assertEqual(spread["losses"], here["losses"])
        events = json.loads(Path("trace.json").read_text())["traceEvents"]
        self.assertEqual({event["pid"] for event in events}, {0, 1, 2, 3})


class KilledCommands(InWorkFolder):
    def test_they_leave_whole_files_and_no_process_and_can_be_run_again(self):
        draw = random.Random(0)
        for name, *flags in (
            ("pack", "--strategy=dp=4", "--overwrite"),
            ("train", "--strategy=dp=2", "--checkpoint_every=2", "--steps=9"),
            ("tune", "--space=zero=0,recompute=none,pp=1", "--max_trials=3", *STEPS),
        ):
            started = time.monotonic()
            hosts.run(SHAKEDOWN, name, *RECIPE, *flags, f"--out=timed-{name}")
            seconds = time.monotonic() - started
            words = [SHAKEDOWN, name, *RECIPE, *flags, f"--out={name}"]
            for _ in range(4):
                with subprocess.Popen(
                    words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
                ) as command:
                    time.sleep(draw.uniform(0, seconds / 2))
                    command.kill()
                hosts.require_no_process()
                for file in Path(name).glob("**/*.json"):
                    json.loads(file.read_text())
            hosts.run(*words, *["--steps=11"] * (name == "train"))
            hidden = {file.name for file in Path(name).glob(".*")}
            self.assertLessEqual(hidden, {".shakedown-manifest"}, name)
            self.assertEqual(list(hosts.SCRATCH.glob("shakedown-*")), [], name)


if __name__ == "__main__":
    hosts.enter()
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])
