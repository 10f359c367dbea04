"""Packs a build, unpacks it elsewhere, and uses it there: tarball.py BUILD"""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(sys.argv[1]).resolve()


class Tarball(unittest.TestCase):
    @classmethod
    def output_of(cls, *words):
        variables = {"CUDA_VISIBLE_DEVICES": "", "XDG_CACHE_HOME": str(cls.folder / "cache")}
        run = subprocess.run(
            words, cwd=cls.folder, env=os.environ | variables, capture_output=True, text=True
        )
        assert run.returncode == 0, f"{words}\n{run.stdout}\n{run.stderr}"
        return run.stdout

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", cls.folder)
        cls.prefix = cls.folder / "moved here"
        cls.prefix.mkdir()
        (tarball,) = cls.folder.glob("shakedown-*.tar.gz")
        cls.output_of("tar", "-xf", tarball, "--strip-components=1", "-C", cls.prefix)

    def test_tune_names_a_winner(self):
        flags = ["--model=mlp", "--dimension=32", "--max_trials=2", "--out=search", "--json"]
        found = json.loads(self.output_of(self.prefix / "bin/shakedown", "tune", *flags))
        self.assertEqual(found["best"]["status"], "ok")

    def test_it_is_whole_and_does_not_point_back(self):
        module = "lib/libshakedown_cuda.so"
        self.assertEqual((self.prefix / module).exists(), (BUILD / module).exists())
        protos = {file.name for file in self.prefix.glob("share/shakedown/*.proto")}
        self.assertEqual(protos, {"context.proto", "program.proto", "program_desc.proto"})
        texts = [file.read_text() for file in self.prefix.glob("lib/cmake/*/*")]
        for file in [*self.prefix.glob("bin/*"), *self.prefix.glob("lib/*.so")]:
            texts.append(self.output_of("readelf", "--dynamic", file))
        for origin in (ROOT, BUILD):
            self.assertNotIn(f"{origin}/", "".join(texts))

    def test_it_carries_each_library_with_its_licence(self):
        licences = self.prefix / "share/doc/shakedown/licenses"
        listed = dict(re.findall(r"(?m)^(\S+): (\S+\.txt)", (licences / "README.txt").read_text()))
        for library in self.prefix.glob("lib/shakedown/**/*.so*"):
            self.assertIn("copyright", (licences / listed[library.name]).read_text().lower())
        # InfiniBand's libraries are the host's where it has them.
        of_host = r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|ibverbs|nl-.*)\.so"
        loaded = self.output_of("ldd", self.prefix / "bin/shakedown-trial")
        paths = dict(re.findall(r"(\S+) => (.*) \(0x", loaded))
        self.assertTrue(any(name.startswith("libdnnl") for name in paths))
        for name, path in paths.items():
            if not re.match(of_host, name):
                self.assertTrue(Path(path).is_relative_to(self.prefix), path)

    def test_a_program_outside_the_tree_links_it_and_runs_trials(self):
        example = self.prefix / "share/doc/shakedown/examples/own_tuner"
        self.output_of("cmake", "-GNinja", example, "-Bown", f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.output_of("cmake", "--build", "own")
        said = self.output_of("own/own_tuner", "dp=3", "tp=2")
        self.assertRegex(said, r"dp=3: InvalidArgumentError.*\ntp=2: \d+ samples/s\n.*: tp=2")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
