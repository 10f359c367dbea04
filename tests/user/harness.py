"""What the tests of the Python package and of the manual share."""

import os
import re
import shutil
import sys
import tempfile
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(sys.argv[1]).resolve()


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def use_package():
    """Makes `import shakedown` work here and in child processes, with this build's programs."""
    site = Path(unittest.enterModuleContext(tempfile.TemporaryDirectory()))
    shutil.copytree(ROOT / "tools/shakedown", site / "shakedown")
    (site / "shakedown/bin").symlink_to(BUILD / "bin")
    sys.path.insert(0, str(site))
    os.environ["PYTHONPATH"] = str(site)
    os.environ["PATH"] = f"{BUILD / 'bin'}:{os.environ['PATH']}"
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


class InEmptyFolder(unittest.TestCase):
    """Runs each test in a new working directory, with a TMPDIR that it must leave empty."""

    def setUp(self):
        top = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.folder, self.scratch = top / "work", top / "tmp"
        self.folder.mkdir()
        self.scratch.mkdir()
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(self.folder)
        self.addCleanup(os.environ.update, dict(os.environ))
        self.addCleanup(os.environ.clear)
        os.environ |= {"TMPDIR": str(self.scratch), "XDG_CACHE_HOME": str(top / "cache")}
        self.addCleanup(setattr, tempfile, "tempdir", tempfile.tempdir)
        tempfile.tempdir = str(self.scratch)

    def tearDown(self):
        self.assertEqual(list(self.scratch.glob("*shakedown*")), [])

    def processes(self):
        """The ids of the other processes whose working directory is this test's."""
        found = []
        for link in Path("/proc").glob("[0-9]*/cwd"):
            try:
                if link.readlink() == self.folder and int(link.parent.name) != os.getpid():
                    found.append(int(link.parent.name))
            except OSError:
                continue
        return found

    def wait_until(self, condition, what):
        end = time.monotonic() + 60
        while not condition():
            self.assertLess(time.monotonic(), end, f"waited for {what}")
            time.sleep(0.01)


def main():
    use_package()
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])
