"""Adds convoy's own entries to a package of AOTInductor. docs/python.md describes the format."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from .errors import ExportError
from .state import StateTensor

FORMAT_VERSION = 1

_DTYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.complex64: "C64",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


def dtype_name(name: str, tensor: torch.Tensor) -> str:
    """What safetensors calls the dtype of the tensor `name`."""
    if tensor.dtype not in _DTYPES:
        raise ExportError(f"'{name}' is {tensor.dtype}, which convoy does not support. Convert it.")
    return _DTYPES[tensor.dtype]


def complete(
    package: Path, description: dict[str, Any], state: Sequence[StateTensor], config: str | None
) -> None:
    """Appends the description, the weights, the config and the checksums to `package`."""
    weights = package.with_name("weights.safetensors")
    # Constants may be views of one tensor, which safetensors refuses.
    values = {t.names[0]: t.value.clone() if t.role == "constant" else t.value for t in state}
    safetensors.torch.save_file(values, weights)

    with zipfile.ZipFile(package, "a") as archive:
        top = archive.namelist()[0].partition("/")[0] + "/"
        own = top + "extra/convoy/"
        archive.writestr(
            own + "model.json", json.dumps({"format_version": FORMAT_VERSION, **description})
        )
        archive.write(weights, own + weights.name)
        if config is not None:
            archive.writestr(own + "config.json", config)
        # libtorch's reader ignores the checksums of the zip format.
        checksums = {entry.filename.removeprefix(top): entry.CRC for entry in archive.infolist()}
        archive.writestr(own + "checksums.json", json.dumps(checksums))
