"""Trains models of transformers and torchvision with convoy-train on two ranks, and compares each
step's loss with that of eager PyTorch in one process. CI leaves this out, since each model takes
minutes to compile. docs/python.md says how to run it."""

import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import torch
import torchvision
import transformers
from safetensors.torch import save_file

import convoy

STEPS, BATCH, LENGTH, VOCABULARY = 50, 8, 16, 96


def text():
    """Rows that count upwards, and whose padding gives the ranks unequal numbers of tokens."""
    positions = torch.arange(LENGTH)
    ids = (torch.randint(VOCABULARY, (STEPS * BATCH, 1)) + positions) % VOCABULARY
    is_real = positions < torch.randint(4, LENGTH + 1, (STEPS * BATCH, 1))
    return {"input_ids": ids, "attention_mask": is_real.long(), "labels": ids.where(is_real, -100)}


def gpt2(dropout=0.0):
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    sizes = {"n_layer": 2, "n_embd": 32, "n_head": 2, "n_positions": LENGTH}
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **tokens, **rates))


SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": LENGTH,
}


class Unusual(torch.nn.Module):
    """The gradient of an index is an atomic sum, and Inductor leaves the solver to libtorch."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(VOCABULARY, 32))
        self.layer = torch.nn.TransformerEncoderLayer(32, 2, 32, dropout=0, batch_first=True)

    def forward(self, ids):
        hidden = self.layer(self.table[ids])
        solved = torch.linalg.solve_triangular(torch.eye(32) + 0.1, hidden.mT, upper=True)
        return solved.square().mean()


def whole_batch(model, batch):
    return model(**batch).loss


def classify(model, images, labels):
    return torch.nn.functional.cross_entropy(model(images), labels)


def by_shares(model, batch):
    """Batch norm sees each rank's share alone, and keeps the chief's statistics."""
    first, second = ({name: rows.chunk(2)[rank] for name, rows in batch.items()} for rank in (0, 1))
    chief = classify(model, **first)
    spare = {name: buffer.clone() for name, buffer in model.named_buffers()}
    other = classify(lambda images: torch.func.functional_call(model, spare, images), **second)
    return (chief + other) / 2


class RealModelsTest(unittest.TestCase):
    def setUp(self):
        self.assertTrue(shutil.which("convoy-train"), "Put convoy's programs on PATH.")
        torch.manual_seed(0)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def run_program(self, line):
        result = subprocess.run(line.split(), cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def export(self, model, data, **options):
        example = {name: rows[: BATCH // 2] for name, rows in data.items()}
        convoy.export(model, example, self.folder / "model.pt2", **options)
        save_file(data, self.folder / "train.safetensors")

    def compare(self, model, data, eager_loss=whole_batch, rate=0.03, tolerance=1e-5, **options):
        """Trains `model` both ways, and leaves it with the weights that eager PyTorch reaches."""
        self.export(model, data, **options)
        self.run_program(
            "convoy run -n 2 --run-dir run -- convoy-train model.pt2 --data train.safetensors "
            f"--steps {STEPS} --batch {BATCH} --no-shuffle --log-every 1 --optimizer sgd "
            f"--lr {rate} --momentum 0.9 --clip 0"
        )
        actual = [row["loss"] for row in convoy.metrics(self.folder / "run") if "loss" in row]

        expected = []
        optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.9)
        for start in range(0, STEPS * BATCH, BATCH):
            batch = {name: rows[start : start + BATCH] for name, rows in data.items()}
            with torch.autocast("cpu", torch.bfloat16, enabled="autocast" in options):
                loss = eager_loss(model, batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            expected.append(loss.item())
        worst = max(abs(a - b) for a, b in zip(actual, expected, strict=True))
        print(f"\n{self.id()}: {expected[0]:.3f} to {expected[-1]:.3f}, at most {worst:.1e} apart")
        self.assertLess(worst, tolerance)
        self.assertLess(sum(expected[-10:]), 0.98 * sum(expected[:10]))
        state = convoy.load(self.folder / "run")
        torch.testing.assert_close(state, dict(model.state_dict()), rtol=0, atol=10 * tolerance)

    def check_from_pretrained(self, model):
        self.run_program("convoy export run trained/ --only model/")
        opened, report = type(model).from_pretrained(
            self.folder / "trained", output_loading_info=True
        )
        self.assertFalse(any(report.values()), report)
        state = convoy.load(self.folder / "run")
        torch.testing.assert_close(dict(opened.state_dict()), state, rtol=0, atol=0)

    def test_gpt2(self):
        model = gpt2()
        self.compare(model, text())
        self.check_from_pretrained(model)

    def test_llama(self):
        config = transformers.LlamaConfig(**SIZES, num_key_value_heads=2)
        model = transformers.LlamaForCausalLM(config)
        self.compare(model, text())
        self.check_from_pretrained(model)

    def test_bert(self):
        rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        model = transformers.BertForMaskedLM(transformers.BertConfig(**SIZES, **rates))
        self.compare(model, text())
        self.check_from_pretrained(model)

    def test_resnet(self):
        # In float32, one ReLU that rounding flips sends the two runs apart, even two eager ones.
        blocks = torchvision.models.resnet.BasicBlock
        model = torchvision.models.ResNet(blocks, [1, 1, 1, 1], num_classes=4).double()
        labels = torch.randint(4, (STEPS * BATCH,))
        images = torch.randn(STEPS * BATCH, 3, 40, 40).double() + labels.view(-1, 1, 1, 1)
        data = {"images": images, "labels": labels}
        self.compare(model, data, by_shares, rate=0.002, loss_fn=classify)

    def test_gpt2_under_autocast(self):
        self.compare(gpt2(), text(), tolerance=0.02, autocast=torch.bfloat16)

    def test_gpt2_with_dropout_resumes_exactly_on_two_threads(self):
        self.export(gpt2(dropout=0.1), text())
        self.run_program(
            "convoy audit -n 2 -- convoy-train model.pt2 --data train.safetensors --steps 20 "
            "--threads 2"
        )

    def test_gpt2_with_a_random_mask_takes_far_more_rows_than_its_example(self):
        def masked(model, ids):
            return model(input_ids=ids, labels=ids.where(torch.rand(ids.shape) < 0.15, -100))

        self.export(gpt2(), {"ids": text()["input_ids"]}, loss_fn=masked)
        self.run_program(
            "convoy-train model.pt2 --data train.safetensors --run-dir run --steps 20 --batch 400 "
            "--lr 0.01 --log-every 1"
        )
        losses = [row["loss"] for row in convoy.metrics(self.folder / "run") if "loss" in row]
        self.assertLess(losses[-1], losses[0] - 1)

    def test_ops_that_add_atomically_or_call_back_into_libtorch(self):
        model, data = Unusual(), {"ids": text()["input_ids"]}
        self.compare(model, data, lambda model, batch: model(**batch))
        self.run_program(
            "convoy audit -n 1 -- convoy-train model.pt2 --data train.safetensors --steps 20 "
            "--batch 256 --threads 2"
        )
