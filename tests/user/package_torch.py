"""The Python package beside PyTorch and transformers: package_torch.py BUILD [TEST]..."""

import copy
import subprocess
import sys
from pathlib import Path

import harness
import torch
import transformers
from harness import InEmptyFolder

STEPS, RATE = 3, 0.05
SGD = {"optimizer": "sgd", "learning_rate": RATE, "steps": STEPS, "quiet": True}
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 96}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
SIZES |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
ONE_CANDIDATE = {"space": "tp=1,pp=1,zero=0,recompute=none,micro_batch=2", "quiet": True}


def setUpModule():
    global shakedown
    import shakedown

    torch.set_num_threads(1)


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
        )

    def forward(self, X, target):
        return torch.nn.functional.mse_loss(self.layers(X), target)


def regression():
    torch.manual_seed(0)
    return Regression(), {"X": torch.randn(4, 8), "target": torch.randn(4, 1)}


def decoder(family, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | settings)
    return transformers.AutoModelForCausalLM.from_config(config)


def bart(rate):
    torch.manual_seed(0)
    sizes = {"d_model": 32, "vocab_size": 96, "dropout": 0.0, "encoder_layerdrop": rate}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 48}
    return transformers.BartForConditionalGeneration(transformers.BartConfig(**sizes))


def tokens():
    """The ids and the labels are one tensor, as users write it."""
    ids = torch.randint(3, 96, (4, 12), generator=torch.Generator().manual_seed(1))
    return {"input_ids": ids, "labels": ids}


def snapshot(module):
    """Every attribute of every part and configuration. PyTorch copies the containers."""
    owners = [
        *module.modules(),
        *(part.config for part in module.modules() if hasattr(part, "config")),
    ]
    tables = [vars(owner) for owner in owners]
    tables += [table for part in module.modules() for table in (part._buffers, part._forward_hooks)]
    return [
        {
            name: repr(value) if isinstance(value, list | dict | tuple) else id(value)
            for name, value in table.items()
            if name != "_modules"
        }
        for table in tables
    ]


class Training(InEmptyFolder):
    def assert_trains_as_in_pytorch(self, module, inputs, reference=None, **flags):
        reference = (reference or copy.deepcopy(module)).train()
        # The labels differ from the example's, so ids that stood for both would show.
        batch = {name: x.roll(index, 0) for index, (name, x) in enumerate(inputs.items())}
        before = snapshot(module)
        run = shakedown.train(module, inputs, feed=batch, strategy="dp=2", **SGD, **flags)
        self.assertEqual(snapshot(module), before)

        optimizer = torch.optim.SGD(reference.parameters(), lr=RATE)
        losses = []
        for _ in range(STEPS):
            output = reference(**batch)
            loss = getattr(output, "loss", output)
            losses.append(loss.item())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        torch.testing.assert_close(run.losses, losses, rtol=1e-4, atol=0)
        module.load_state_dict(run.state_dict())
        torch.testing.assert_close(module.state_dict(), reference.state_dict(), rtol=0, atol=1e-4)

    def test_a_plain_module(self):
        self.assert_trains_as_in_pytorch(*regression())

    def test_a_decoder_with_its_cache_and_checkpointing_in_evaluation_mode(self):
        module = decoder("llama", tie_word_embeddings=True)
        module.gradient_checkpointing_enable()
        self.assert_trains_as_in_pytorch(module.eval(), tokens())

    def test_attention_kernels_that_cannot_be_traced(self):
        module, reference = decoder("llama"), decoder("llama")
        module.set_attn_implementation("flex_attention")
        self.assert_trains_as_in_pytorch(module, tokens(), reference)

    def test_eager_experts(self):
        module = decoder("mixtral", num_local_experts=4)
        module.set_experts_implementation("eager")
        self.assert_trains_as_in_pytorch(module, tokens())

    def test_rope_that_follows_the_length(self):
        dynamic = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
        long = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [3.0] * 4}
        for trained_length in (8, 16):
            with self.subTest(trained_length):
                module = decoder(
                    "llama", rope_parameters=dict(dynamic), max_position_embeddings=trained_length
                )
                self.assert_trains_as_in_pytorch(module, tokens())
                module = decoder(
                    "phi3",
                    rope_parameters={**long, "rope_theta": 100.0},
                    max_position_embeddings=64,
                    original_max_position_embeddings=trained_length,
                )
                self.assert_trains_as_in_pytorch(module, tokens())

    def test_layerdrop_at_rate_zero(self):
        self.assert_trains_as_in_pytorch(bart(0.0), tokens())

    def test_a_callers_no_grad_does_not_reach_the_graph(self):
        class Distilled(Regression):
            def forward(self, X, target):
                with torch.no_grad():
                    teacher = self.layers(2 * X)
                return super().forward(X, target + teacher)

        train = shakedown.train
        self.addCleanup(setattr, shakedown, "train", train)
        shakedown.train = torch.no_grad()(train)
        self.assert_trains_as_in_pytorch(Distilled(), regression()[1])

    def test_evaluation_mode_gets_its_dropout_back(self):
        module, inputs = decoder("llama", attention_dropout=0.5).eval(), tokens()
        run = shakedown.train(module, inputs, feed=inputs, no_save=True, **SGD)
        self.assertGreater(abs(run.losses[0] - module(**inputs).loss.item()), 1e-3)

    def test_tokens_may_be_a_tensor(self):
        module, inputs = decoder("llama"), tokens()
        stream = torch.cat([inputs["input_ids"].flatten(), torch.tensor([5])])
        run = shakedown.train(module, inputs, data=stream, no_save=True, **SGD)
        self.assertAlmostEqual(run.losses[0], module(**inputs).loss.item(), places=4)

    def test_a_run_resumes_only_from_the_same_weights(self):
        module, inputs = regression()
        flags = SGD | {"feed": inputs, "out": "run"}
        self.assertIsNone(shakedown.train(module, inputs, **flags).resume_command)
        other_examples = {name: torch.ones_like(x) for name, x in inputs.items()}
        resumed = shakedown.train(regression()[0], other_examples, **flags | {"steps": 5})
        self.assertEqual((resumed.first_step, resumed.steps), (3, 5))
        with self.assertRaisesRegex(shakedown.AlreadyExistsError, "manual_seed"):
            shakedown.train(Regression(), inputs, **flags | {"steps": 6})


class Commands(InEmptyFolder):
    def test_a_search_resumes_until_the_weights_change(self):
        module, inputs = regression()
        flags = {**ONE_CANDIDATE, "out": "search", "feed": inputs}
        self.assertEqual(shakedown.tune(module, inputs, **flags).best.status, "ok")
        self.assertEqual(shakedown.tune(module, inputs, **flags).trials_run, 0)
        self.assertGreater(shakedown.tune(Regression(), inputs, **flags).trials_run, 0)

    def test_the_sizes_of_the_flags_replace_the_examples(self):
        with torch.device("meta"):
            module = decoder("llama")
        ids = torch.zeros(1, 4, dtype=torch.long, device="meta")
        flags = {"hardware": "a100-80gb", "strategy": "dp=2", "seq_len": 24, "quiet": True}
        inputs = {"input_ids": ids, "labels": ids}
        both = shakedown.plan(module, inputs, batch_size=[2, 6], **flags)
        one = shakedown.plan(module, inputs, batch_size=6, **flags).best
        self.assertEqual(both.scaling[1].best.peak_bytes, one.peak_bytes)
        self.assertLess(both.scaling[0].best.peak_bytes, one.peak_bytes)
        self.assertAlmostEqual(
            one.predicted_tokens_per_second / one.predicted_samples_per_second, 24
        )

    def test_check_sees_a_changed_module(self):
        module, inputs = regression()
        shakedown.check(module, inputs, record=True, quiet=True)
        self.assertTrue(shakedown.check(module, inputs, require_record=True, quiet=True).passed)
        module.layers[1] = torch.nn.ReLU()
        with self.assertRaises(shakedown.CheckFailedError):
            shakedown.check(module, inputs, quiet=True)
        self.assertEqual([file.name for file in Path().iterdir()], ["shakedown-record.json"])


class Export(InEmptyFolder):
    def test_another_process_writes_the_same_archive_with_no_path_in_it(self):
        script = "import package_torch as t, shakedown; "
        script += "shakedown.export(t.decoder('llama'), t.tokens(), 'model.pt2')"
        here = Path(__file__).resolve().parent
        start = [sys.executable, "-Bc", f"import sys; sys.path.append({str(here)!r}); {script}"]
        subprocess.run([*start, harness.BUILD], check=True)
        first = Path("model.pt2").read_bytes()
        self.assertTrue(
            shakedown.export(decoder("llama"), tokens(), "model.pt2").read_bytes() == first
        )
        self.assertFalse(b"site-packages" in first)

    def test_a_failure_names_its_cause_and_restores_the_module(self):
        class Branches(Regression):
            def forward(self, X, target):
                return super().forward(X if X.sum() > 0 else -X, target)

        inputs = regression()[1]
        for module, examples, text in (
            (Branches().eval(), inputs, "torch.where"),
            (bart(0.1), tokens(), "LayerDrop"),
        ):
            before = snapshot(module)
            with self.subTest(text), self.assertRaisesRegex(shakedown.ExportError, text):
                shakedown.tune(module, examples, quiet=True)
            self.assertEqual(snapshot(module), before)
        with self.assertRaisesRegex(shakedown.InvalidArgumentError, "given labels"):
            shakedown.tune(decoder("llama"), {"input_ids": tokens()["input_ids"]}, quiet=True)
        with self.assertRaisesRegex(shakedown.UsageError, "dict of example tensors"):
            shakedown.tune(Regression(), tuple(inputs.values()))
        with self.assertRaisesRegex(shakedown.UsageError, "has x, but .* takes X, target"):
            shakedown.tune(Regression(), {"x": inputs["X"]})
        self.assertEqual(list(Path().iterdir()), [])


class Manual(InEmptyFolder):
    def follow(self, page):
        variables = {}
        exec("".join(harness.code_blocks(page, "python")), variables)
        self.assertEqual(variables["ranking"].best.status, "ok")
        return variables

    def test_the_readme(self):
        self.assertEqual(self.follow("README.md")["ranking"].out, self.folder / "search-1")

    def test_tune_your_model(self):
        variables = self.follow("docs/tune_your_model.md")
        self.assertLess(variables["loss"], variables["run"].losses[0] - 2)
        # CI follows the page from this recording, which must not fall behind it.
        recorded = harness.ROOT / "tests/data/walk_through/model.pt2"
        first = shakedown.train(recorded, data="train.bin", steps=1, no_save=True, quiet=True)
        self.assertAlmostEqual(first.losses[0], variables["run"].losses[0], delta=1e-2)


if __name__ == "__main__":
    harness.main()
