"""The Python package in a real Jupyter kernel: notebook.py BUILD [TEST]..."""

import os

import harness
from harness import InEmptyFolder
from jupyter_client.manager import start_new_kernel


class Notebook(InEmptyFolder):
    def setUp(self):
        super().setUp()
        os.environ["IPYTHONDIR"] = str(self.scratch)
        self.kernel, self.client = start_new_kernel()
        self.addCleanup(self.kernel.shutdown_kernel, now=True)
        self.addCleanup(self.client.stop_channels)

    def run_cell(self, code, on_page=lambda page: None):
        """Returns the HTML of each output and update, and the name of the cell's exception."""
        pages = []

        def receive(message):
            if page := message["content"].get("data", {}).get("text/html"):
                pages.append(page)
                on_page(page)

        cell = f"import shakedown\n{code}"
        reply = self.client.execute_interactive(cell, output_hook=receive, timeout=120)
        return pages, reply["content"].get("ename")

    def test_a_search_shows_a_bar_and_then_a_table(self):
        pages, error = self.run_cell("shakedown.tune('mlp', dimension=16, max_trials=2)")
        self.assertIsNone(error)
        self.assertIn("<progress", "".join(pages))
        self.assertNotIn("<progress", pages[-2])
        self.assertRegex(pages[-1], "<table>.*Samples/s")

    def test_an_interrupt_saves_and_leaves_only_the_kernel(self):
        before = self.processes()
        interrupts = [self.kernel.interrupt_kernel]

        def interrupt_once(page):
            if "<progress" in page and interrupts:
                interrupts.pop()()

        cell = "shakedown.train('mlp', dimension=256, steps=10**7, out='run')"
        self.assertEqual(self.run_cell(cell, interrupt_once)[1], "KeyboardInterrupt")
        self.assertEqual(self.processes(), before)
        self.assertTrue(list(self.folder.glob("run/checkpoint-*")))


if __name__ == "__main__":
    harness.main()
