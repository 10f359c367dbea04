"""Several hosts on one machine: network namespaces on a bridge, cut off from everything else."""

import os
import subprocess
import sys
import time
from pathlib import Path

HOSTS = 4
SKIPPED = 77
SCRATCH = Path("/run/scratch")
UNSHARE = ["unshare", "--net", "--mount", "--uts", "--pid", "--kill-child", "--mount-proc"]
UNSHARE += ["--map-root-user"] * (os.geteuid() != 0)
TINY_GPT = "--model gpt2 --layers 2 --dimension 16 --heads 2 --seq_len 9 --vocab_size 37"
MODEL = [*TINY_GPT.split(), "--batch_size=4"]


def run(*words, **options):
    ending = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert ending.returncode == 0, f"{words}\n{ending.stdout}\n{ending.stderr}"
    return ending.stdout


def address(host):
    return f"10.77.0.{host + 1}"


def on(host):
    return ["ip", "netns", "exec", address(host)]


def cut_off(host):
    run("ip", "link", "set", f"port{host}", "nomaster")


def reconnect(host):
    run("ip", "link", "set", f"port{host}", "master", "bridge0")
    for other in range(HOSTS):
        run("ip", "-n", address(other), "neighbour", "flush", "all")


def skip_unless_possible():
    probe = subprocess.run([*UNSHARE, "ip", "link", "add", "type", "veth"], capture_output=True)
    if probe.returncode != 0:
        print(f"skipped: no namespaces can be made here: {probe.stderr.decode()}")
        sys.exit(SKIPPED)


def enter():
    """Starts this script again as the first process of a machine of its own, and wires that."""
    if os.environ.get("SHAKEDOWN_TEST_HOSTS") is None:
        skip_unless_possible()
        os.environ["SHAKEDOWN_TEST_HOSTS"] = str(HOSTS)
        os.execvp("unshare", [*UNSHARE, sys.executable, "-B", *sys.argv])
    for folder in ("/run", "/dev/shm"):
        run("mount", "-t", "tmpfs", "tmpfs", folder)
    SCRATCH.mkdir()
    os.environ |= {"TMPDIR": str(SCRATCH), "CUDA_VISIBLE_DEVICES": ""}
    os.environ["ASAN_OPTIONS"] = "handle_segv=0"
    commands = ["link set lo up", "link add bridge0 type bridge", "link set bridge0 up"]
    commands.append("address add 10.77.0.254/24 dev bridge0")
    for host in range(HOSTS):
        inside = f"-n {address(host)}"
        commands += [
            f"netns add {address(host)}",
            f"link add port{host} type veth peer name eth0 netns {address(host)}",
            f"link set port{host} master bridge0 up",
            f"{inside} address add {address(host)}/24 dev eth0",
            f"{inside} link set eth0 up",
            f"{inside} link set lo up",
        ]
    for command in commands:
        run("ip", *command.split())
    # Launchers look up their own and each other's names.
    names = ["127.0.0.1 localhost", f"10.77.0.254 {os.uname().nodename}"]
    names += [f"{address(host)} host{host + 1}" for host in range(HOSTS)]
    Path("/run/hosts").write_text("\n".join(names) + "\n")
    run("mount", "--bind", "/run/hosts", "/etc/hosts")


def children_of(pid):
    """In the order in which they were started."""
    return sorted(child for child, (_, parent) in processes().items() if parent == pid)


def processes():
    """The name and the parent of each that is alive."""
    found = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        try:
            start, _, rest = file.read_text().rpartition(")")
        except OSError:
            continue
        state, parent = rest.split()[:2]
        if state not in "ZX":
            found[int(file.parent.name)] = (start.partition("(")[2], int(parent))
    return found


def wait_until(condition, what, seconds=60):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, f"waited {seconds} s for {what}"
        time.sleep(0.002)


def require_no_process(seconds=5):
    wait_until(lambda: len(processes()) == 1, "the last process to end", seconds)
    assert not os.listdir("/dev/shm")
