"""The one model that CI compiles. It has every feature that an export must handle.

    python small_model.py FOLDER

writes these files:

    model.pt2              the export
    train.safetensors      64 rows of `ids` and `labels`, a third of the labels being -100
    eval.safetensors       13 other rows
    expected.safetensors   what eager PyTorch computes for the first 1 and 5 rows of train
    picky.pt2              the export, described as if it took only from 2 to 32 rows
    other_*.pt2            descriptions alone, of files that this machine must refuse
"""

import json
import sys
import zipfile
import zlib
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

import convoy

VOCABULARY, LENGTH, WIDTH = 16, 6, 8


class Config:
    """Stands in for a config of transformers."""

    def to_json_string(self):
        return json.dumps({"model_type": "small", **vars(self)})


class SmallModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.config = Config()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.frozen = nn.Parameter(torch.randn(WIDTH), requires_grad=False)
        self.unused = nn.Parameter(torch.ones(3))
        self.norm = nn.BatchNorm1d(WIDTH)
        self.dropout = nn.Dropout(0.25)
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.head.weight = self.embedding.weight
        self.register_buffer("scale", torch.tensor(0.5), persistent=False)

    def forward(self, ids, labels):
        hidden = self.norm((self.embedding(ids) * self.frozen).flatten(0, 1)) * self.scale
        # Dropout spares the rows that begin with token 0, so that tests can predict their results.
        is_spared = (ids[:, :1] == 0).expand_as(ids).reshape(-1, 1)
        logits = self.head(torch.where(is_spared, hidden, self.dropout(hidden)))
        loss = nn.functional.cross_entropy(logits, labels.flatten())
        return {"loss": loss, "logits": logits, "spread": logits.square().mean()}


def make_data(rows):
    """Each label follows from its token. The first 8 rows begin with token 0."""
    ids = torch.randint(1, VOCABULARY, (rows, LENGTH))
    ids[:8, 0] = 0
    labels = (ids + 1) % VOCABULARY
    labels[:, 1:][torch.rand(rows, LENGTH - 1) < 0.4] = -100
    return {"ids": ids, "labels": labels}


def expected_results(model, data):
    expected = {}
    initial = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    for rows in (1, 5):
        batch = {name: tensor[:rows] for name, tensor in data.items()}
        expected[f"{rows}/evaluation"] = model.eval()(**batch)["loss"]
        outputs = model.train()(**batch)
        outputs["loss"].backward()
        expected[f"{rows}/loss"], expected[f"{rows}/spread"] = outputs["loss"], outputs["spread"]
        for name, parameter in model.named_parameters():
            if parameter.grad is not None:
                expected[f"{rows}/{name}"] = parameter.grad
        expected[f"{rows}/norm.running_var"] = model.norm.running_var.clone()
        model.zero_grad()
        model.load_state_dict(initial)
    return expected


def write_picky_variant(folder):
    with zipfile.ZipFile(folder / "model.pt2") as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    own = json.loads(entries["model/extra/convoy/model.json"])
    for graph in own["graphs"].values():
        graph.update(min_rows=2, max_rows=32)
    text = entries["model/extra/convoy/model.json"] = json.dumps(own).encode()
    checksums = json.loads(entries["model/extra/convoy/checksums.json"])
    checksums["extra/convoy/model.json"] = zlib.crc32(text)
    entries["model/extra/convoy/checksums.json"] = json.dumps(checksums)
    with zipfile.ZipFile(folder / "picky.pt2", "w") as archive:
        for name, contents in entries.items():
            archive.writestr(name, contents)


def write_refused_variants(folder):
    with zipfile.ZipFile(folder / "model.pt2") as archive:
        own = json.loads(archive.read("model/extra/convoy/model.json"))
    changes = {
        "format": {"format_version": 2},
        "torch": {"target": {**own["target"], "torch": "2.9"}},
        "device": {"target": {**own["target"], "device": "cuda"}},
        "processor": {"target": {**own["target"], "instructions": ["avx1024"]}},
    }
    for name, change in changes.items():
        text = json.dumps({**own, **change})
        checksums = {"extra/convoy/model.json": zlib.crc32(text.encode())}
        with zipfile.ZipFile(folder / f"other_{name}.pt2", "w") as archive:
            archive.writestr("model/.data/version", "6")
            archive.writestr("model/extra/convoy/model.json", text)
            archive.writestr("model/extra/convoy/checksums.json", json.dumps(checksums))


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.pt2").unlink(missing_ok=True)
    torch.set_num_threads(1)  # The code must suit several threads even so, which export checks.
    torch.manual_seed(0)
    model, data = SmallModel(), make_data(64)
    save_file(data, folder / "train.safetensors")
    save_file(make_data(13), folder / "eval.safetensors")
    save_file(expected_results(model, data), folder / "expected.safetensors")
    convoy.export(model, {name: rows[6:10] for name, rows in data.items()}, folder / "model.pt2")
    write_picky_variant(folder)
    write_refused_variants(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
