"""Installs Shakedown in clean Debian 12 roots, and uses it there.

As root: clean_roots.py CACHE [TEST]...

The roots have no network. CACHE keeps the wheels that they install, which are several GB.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
import tomllib
import unittest
from pathlib import Path

from harness import ROOT, code_blocks

WHEELHOUSE = Path(sys.argv[1]).resolve() / "wheelhouse"
# With the compiler, flags and locale of the other builds, ccache reuses their objects.
VARIABLES = {"CXX": "c++", "CMAKE_ARGS": "-DSHAKEDOWN_WERROR=ON"}
VARIABLES |= {"LANG": os.environ.get("LANG", "C.UTF-8"), "CUDA_VISIBLE_DEVICES": ""}
VARIABLES["CMAKE_BUILD_PARALLEL_LEVEL"] = os.environ.get(
    "CMAKE_BUILD_PARALLEL_LEVEL", str(os.cpu_count())
)
LLAMA = "shakedown plan --model config.json --seq_len 8192 --batch_size 128 --hardware h100-80gb"
TUNE_MODULE = "".join(code_blocks("README.md", "python")) + (
    "assert ranking.best.status == 'ok'\n"
    "assert len(list((ranking.out / ranking.best.trial).glob('profile_ctx.*'))) == 2\n"
)


def run(what, *words):
    start = time.monotonic()
    ending = subprocess.run(words, env=os.environ | VARIABLES, capture_output=True, text=True)
    assert ending.returncode == 0, f"{words}\n{ending.stdout}\n{ending.stderr}"
    print(f"{what}: {time.monotonic() - start:.1f} s", flush=True)
    return ending.stdout


def setUpModule():
    global top, wheel
    top = Path(unittest.enterModuleContext(tempfile.TemporaryDirectory()))
    run("Make an environment", sys.executable, "-m", "venv", top / "host")
    pip = top / "host/bin/pip"
    run("Build the wheel", pip, "wheel", ROOT, "--wheel-dir", top / "work")
    (wheel,) = top.glob("work/*.whl")
    print(f"{wheel.name}: {wheel.stat().st_size / 2**20:.1f} MiB", flush=True)
    for_build = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    wanted = [f"{wheel}[torch,cuda]", "transformers", *for_build]
    run("Download the extras", pip, "download", "--dest", WHEELHOUSE, *wanted)
    (WHEELHOUSE / wheel.name).unlink()


class Root:
    """All roots see one folder as /work, and so share the environment /work/venv."""

    def __init__(self, name, packages):
        self.folder = top / name
        include = ",".join(["python3-venv", "iproute2", *packages])
        bootstrap = ["mmdebstrap", "--variant=minbase", f"--include={include}", "bookworm"]
        run(f"Bootstrap the root '{name}'", *bootstrap, self.folder)
        (self.folder / "etc/hosts").touch()

    def shell(self, what, script):
        ccache = subprocess.check_output(["ccache", "--get-config", "cache_dir"], text=True).strip()
        mounts = {"work": top / "work", "wheelhouse": WHEELHOUSE, "ccache": ccache}
        mounts |= {"tests": ROOT / "tests"}
        commands = [["mount", "--bind", self.folder, self.folder]]
        for name, source in mounts.items():
            commands.append(["mount", "--mkdir", "--bind", source, self.folder / name])
        commands.append(["mount", "--rbind", "/dev", self.folder / "dev"])
        commands.append(["mount", "-t", "proc", "proc", self.folder / "proc"])
        variables = {"PATH": "/work/venv/bin:/usr/sbin:/usr/bin", "HOME": "/root", **VARIABLES}
        variables |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/wheelhouse", "CCACHE_DIR": "/ccache"}
        inside = ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]
        script = f"cd $(mktemp -d)\n{script}"
        commands.append(["chroot", self.folder, *inside, "sh", "-ec", script])
        outside = "\n".join(shlex.join(map(str, words)) for words in commands)
        return run(what, "unshare", "--mount", "--net", "sh", "-ec", outside)


class Installed(unittest.TestCase):
    def plan_llama(self, root):
        describe = code_blocks("docs/size_a_cluster.md", "sh")[0]
        found = json.loads(root.shell("Plan Llama 3.1 8B", f"{describe}{LLAMA} --devices 8 --json"))
        self.assertEqual(found["parameter_count"], 8_030_261_248)
        return found["best"]

    def install_extras(self, root, requirement):
        install = f"pip install --no-compile {shlex.quote(requirement)} transformers"
        root.shell(f"Install {requirement}", install)

    def tune_module(self, root):
        print(root.shell("Tune the README's module", f"python -c {shlex.quote(TUNE_MODULE)}"))

    def test_1_the_wheel_where_there_is_no_compiler(self):
        root = Root("plain", [])
        root.shell("Look for a compiler", "if command -v cc || command -v c++; then exit 1; fi")
        install = f"python3 -m venv /work/venv\npip install /work/{wheel.name}"
        root.shell("Install the wheel", install)
        self.assertIn("leaves out", self.plan_llama(root)["reason"])
        root.shell(
            "Run on four hosts", "python -B /tests/cluster/launchers.py /work/venv/bin ByHand"
        )

        self.install_extras(root, f"/work/{wheel.name}[torch,cuda]")
        if (ROOT / "build-wheel/lib/libshakedown_cuda.so").exists():
            self.assertNotIn("reason", self.plan_llama(root))
        self.tune_module(root)

    def test_2_the_wheel_under_mpirun(self):
        run("Install the wheel on this host", top / "host/bin/pip", "install", wheel)
        launchers = [sys.executable, "-B", ROOT / "tests/cluster/launchers.py"]
        run("Run on four hosts under mpirun", *launchers, top / "host/bin", "Mpirun")

    def test_3_a_git_url_where_the_builds_packages_are(self):
        setup = (ROOT / "tools/lib/setup.sh").read_text()
        packages = re.search(r"need_build_packages\(\) {\s+need_packages([^}]*)", setup)[1]
        root = Root("builder", ["git", *packages.replace("\\", "").split()])
        run("Clone", "git", "clone", "--quiet", "--bare", ROOT, top / "work/shakedown.git")
        root.shell("Remove the wheel", "python3 -m venv /work/venv\npip uninstall --yes shakedown")
        self.install_extras(root, "shakedown[torch] @ git+file://localhost/work/shakedown.git")
        self.plan_llama(root)
        self.tune_module(root)


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])
