"""convoy-llama against the Llama of transformers, on small random models.

It needs transformers, and mpirun and convoy's programs on PATH.
"""

import importlib.util
import json
import subprocess
import tempfile
import unittest
from pathlib import Path

import safetensors.torch
import torch

SIZES = {
    "vocab_size": 40,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
# Of the four speeds of rotation, this keeps one, blends one and slows two.
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
KINDS = {
    "tied": {
        "tie_word_embeddings": True,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "rope_parameters": LLAMA3,
        "rms_norm_eps": 0.01,
    },
    "untied": {"attention_bias": True, "mlp_bias": True, "pad_token_id": 3},
}


def write_sample(kind, folder):
    """Writes a model, its tokens and the first row's logits, as in tests/fixtures/llama."""
    import transformers as hf

    torch.manual_seed(1)
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES, **KINDS[kind]))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(1 if "norm" in name else 0, 0.3)
    model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="6KB")
    model = hf.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)

    tokens = torch.randint(SIZES["vocab_size"], (6, 12))
    labels = tokens.clone()
    labels[1, :5] = labels[4] = -100
    mask = (torch.arange(12) < torch.tensor([12, 12, 7, 12, 12, 3])[:, None]).long()
    data = {"input_ids": tokens, "labels": labels, "attention_mask": mask}
    safetensors.torch.save_file(data, folder / "tokens.safetensors")
    data["labels"] = labels.masked_fill(mask == 0, -100)
    with torch.no_grad():
        expected = {"logits": model(tokens[:1]).logits, "loss": model(**data).loss}
    safetensors.torch.save_file(expected, folder / "expected.safetensors")
    return model, data


@unittest.skipUnless(importlib.util.find_spec("transformers"), "this needs transformers")
class LlamaTest(unittest.TestCase):
    def run_command(self, *words):
        done = subprocess.run(words, capture_output=True, text=True, timeout=120)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def check_training(self, model, data, folder, steps):
        """Expects the loss and the logits of `model` from a new run of that many steps."""
        out = self.run_command(
            *("mpirun", "-n", "2", "convoy-llama", "--json", "--recompute", f"--steps={steps}"),
            *("--batch=6", "--lr=0.01", "--warmup-steps=0", "--device=cpu", "--model", folder),
            *("--data", folder / "tokens.safetensors", "--run-dir", folder / f"run-{steps}"),
            *("--write-logits", folder / "logits"),
        )
        logits = safetensors.torch.load_file(folder / "logits")["logits"]
        with torch.no_grad():
            theirs = model(**data)
        tolerance = 1e-3 if steps else 1e-5
        torch.testing.assert_close(logits, theirs.logits[:1], rtol=0, atol=tolerance)
        self.assertAlmostEqual(json.loads(out)["loss"], theirs.loss.item(), delta=1e-4)
        return logits

    def test_it_computes_trains_and_exports_what_transformers_does(self):
        for kind in KINDS:
            with self.subTest(kind), tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                model, data = write_sample(kind, folder)
                self.check_training(model, data, folder, steps=0)

                adamw = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0)
                for _ in range(5):
                    model(**data).loss.backward()
                    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
                    adamw.step()
                    adamw.zero_grad()
                logits = self.check_training(model, data, folder, steps=5)

                self.run_command("convoy", "export", folder / "run-5", f"{folder}/tuned/")
                tuned, report = model.from_pretrained(folder / "tuned", output_loading_info=True)
                self.assertFalse(any(report.values()), report)
                torch.testing.assert_close(tuned(data["input_ids"][:1]).logits, logits)
