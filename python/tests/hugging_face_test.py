"""The `convoy` command against the real from_pretrained and save_pretrained.

It needs transformers, and the command on PATH.
"""

import importlib.util
import json
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from convoy.state import config_of, state_of


def small_models() -> list[Any]:
    import transformers as hf

    sizes = {
        "vocab_size": 96,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 32,
        "max_position_embeddings": 16,
    }
    return [
        hf.GPT2LMHeadModel(hf.GPT2Config(**sizes)),
        hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, tie_word_embeddings=True)),
        hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, tie_word_embeddings=False)),
        hf.BertForMaskedLM(hf.BertConfig(**sizes)),
    ]


def write_as_in_a_checkpoint(model: Any, path: Path) -> None:
    entries = {f"model/{name}": tensor.clone() for name, tensor in model.state_dict().items()}
    tied = [tensor.names for tensor in state_of(model) if len(tensor.names) > 1]
    for name, text in {"config": config_of(model) or "", "tied": json.dumps(tied)}.items():
        entries[f"optional/model_{name}"] = torch.tensor(list(text.encode()), dtype=torch.uint8)
    safetensors.torch.save_file(entries, path)


@unittest.skipUnless(importlib.util.find_spec("transformers"), "this needs transformers")
class HuggingFaceTest(unittest.TestCase):
    def convoy(self, *arguments: str | Path) -> None:
        done = subprocess.run(["convoy", *arguments], capture_output=True, text=True, timeout=60)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def test_both_read_what_the_other_writes(self) -> None:
        for model in small_models():
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter.normal_()  # A weight that fails to load must not match by chance.
            folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
            write_as_in_a_checkpoint(model, folder / "run")
            for size in ("5GB", "8KB"):
                with self.subTest(model=type(model).__name__, size=size):
                    self.check_both_ways(model, folder, size)

    def check_both_ways(self, model: Any, folder: Path, size: str) -> None:
        ours, theirs = folder / "ours", folder / f"theirs-{size}"
        self.convoy("export", folder / "run", f"{ours}/", "--only", "model/", "--shard-size", size)
        loaded, report = type(model).from_pretrained(ours, output_loading_info=True)
        self.assertFalse(any(report.values()), report)
        torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)

        model.save_pretrained(theirs, max_shard_size=size)
        for written in (ours, theirs):
            self.assertEqual((written / "model.safetensors.index.json").exists(), size == "8KB")
        self.convoy("diff", ours, theirs)
