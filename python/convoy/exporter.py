"""`convoy.export`: traces a model, compiles it, checks the result and writes it to one file."""

import os
import random
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from . import archive
from .errors import ExportError, first_line, place_of
from .function import ModelFunction
from .state import StateTensor, config_of, state_of


def export(
    model: torch.nn.Module,
    example_inputs: Mapping[str, torch.Tensor],
    path: str | os.PathLike[str],
    *,
    loss_fn: Callable[..., Any] | None = None,
    autocast: torch.dtype | None = None,
) -> None:
    """Compiles `model` for training, and writes it to `path` with its current weights.

    The file is for `convoy-train` and for C++'s `convoy::ExportedModel`. It appears only once the
    compiled code has given the results of eager PyTorch. The model is left as it was.

    Args:
        model: It is called as `model(**inputs)`, and returns the mean loss of the batch, or a dict
            or an object with a `loss`. Its other scalar tensors are logged, except that `tokens`
            says how many tokens the loss is the mean of. Without `tokens`, that is the number of
            targets of the loss's one cross entropy, or else the number of rows.
        example_inputs: One batch by name, best of the size that a rank will get. The first
            dimension of each tensor is the rows, and is the only one that may vary in training.
        path: The file to write, by convention with the suffix `.pt2`.
        loss_fn: If given, `loss_fn(model, **inputs)` is called in place of the model.
        autocast: `torch.bfloat16` to compute under autocast.

    Raises:
        ExportError: The model cannot be traced or compiled, or its compiled results are wrong.
    """
    path = Path(path)
    if path.is_dir() or not path.parent.is_dir():
        raise ExportError(f"Cannot write '{path}'. Name a file in a folder that exists.")
    if autocast not in (None, torch.bfloat16):
        raise ExportError(
            f"autocast is {autocast}, but must be torch.bfloat16 or None. The gradients are "
            "computed without the loss scale that float16 needs."
        )
    model = getattr(model, "_orig_mod", model)  # The model inside a torch.compile.
    state = state_of(model)
    device = _device_of(state)
    example = _checked_example(example_inputs, device)
    if parts := _parts_in_evaluation_mode(model):
        warnings.warn(
            "These parts of the model have trainable parameters, but are in evaluation mode, as "
            f"from_pretrained leaves them: {', '.join(map(repr, parts))}. They will train without "
            "dropout, and with fixed statistics in batch norm. Unless you mean that, call "
            "model.train() before the export.",
            stacklevel=2,
        )
    functions = {
        name: ModelFunction(model, loss_fn, state, example, autocast, training=name == "train")
        for name in ("train", "evaluate")
    }
    with (
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        torch.autocast(device.type, enabled=False),
        tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder,
    ):
        _try_eagerly(functions["train"])
        package = Path(folder, "model.pt2")
        archive.complete(package, _compile(functions, package), state, config_of(model))
        with package.open("rb") as file:
            os.fsync(file.fileno())
        package.replace(path)


def _device_of(state: list[StateTensor]) -> torch.device:
    if not any(tensor.role == "parameter" for tensor in state):
        raise ExportError("No parameter of the model requires a gradient. Unfreeze one.")
    device = state[0].value.device
    for tensor in state:
        archive.dtype_name(tensor.names[0], tensor.value)
        if tensor.value.device != device or device.type not in ("cpu", "cuda"):
            raise ExportError(
                f"'{tensor.names[0]}' is on {tensor.value.device}. Move the whole model to the "
                "CPU, or to one CUDA GPU."
            )
    return device


def _checked_example(inputs: object, device: torch.device) -> dict[str, torch.Tensor]:
    if not isinstance(inputs, Mapping) or not inputs:
        raise ExportError(
            "example_inputs must be a dict of tensors, named as the model's arguments, such as "
            '{"input_ids": ids, "labels": ids}.'
        )
    for name, tensor in inputs.items():
        if not isinstance(tensor, torch.Tensor) or tensor.dim() == 0 or len(tensor) == 0:
            raise ExportError(
                f"The input '{name}' must be a tensor with one row for each sample. Pass any "
                "other argument to the model in a `loss_fn`."
            )
        archive.dtype_name(name, tensor)
    if len({len(tensor) for tensor in inputs.values()}) > 1:
        rows = ", ".join(f"'{name}' has {len(tensor)}" for name, tensor in inputs.items())
        raise ExportError(f"All inputs must have the same number of rows, but {rows}.")
    return {name: tensor.detach().to(device) for name, tensor in inputs.items()}


def _parts_in_evaluation_mode(model: torch.nn.Module) -> list[str]:
    """Names the outermost parts that will be trained in evaluation mode."""
    if not model.training:  # Then the export puts all of it into training mode.
        return []
    parts: list[str] = []
    for name, module in model.named_modules():
        is_trained = any(parameter.requires_grad for parameter in module.parameters())
        is_listed = any(name.startswith(f"{part}.") for part in parts)
        if is_trained and not module.training and not is_listed:
            parts.append(name)
    return parts


def _foreign_random_state() -> object:
    numpy_random = sys.modules.get("numpy.random")
    state = numpy_random.get_state() if numpy_random else (None, b"")
    return random.getstate(), bytes(state[1]), state[2:]


def _try_eagerly(function: ModelFunction) -> None:
    """Finds the faults that need no trace, and the buffers that training changes."""
    try:
        function.find_changed_buffers()
        before = _foreign_random_state()
        loss = function(function.arguments(max(function.example_rows, 2))).scalars["loss"]
    except ExportError:
        raise
    except Exception as error:
        raise ExportError(
            f"The model fails on the example inputs:{place_of(error)}\n{first_line(error)}"
        ) from error
    if _foreign_random_state() != before:
        raise ExportError(
            "The model draws random numbers from Python or NumPy, and a trace would keep one draw "
            "for ever. Draw them with PyTorch, such as with torch.rand."
        )
    if not loss.isfinite():
        raise ExportError(
            f"The loss of the example inputs is {loss.item()}, so the compiled model cannot be "
            "checked on them. Give a real batch."
        )


def _compile(functions: dict[str, ModelFunction], package: Path) -> dict[str, Any]:
    """Writes the checked graphs to `package`, and returns their description."""
    # These load PyTorch's compiler, which takes seconds that a reader of runs should not pay.
    from torch._inductor.package import package_aoti

    from . import checking, compiling, indices, tracing

    traces = {name: tracing.trace(function) for name, function in functions.items()}
    files = {
        name: compiling.compile_graph(trace, functions[name].arguments(trace.rows))
        for name, trace in traces.items()
    }
    package_aoti(str(package), files)

    graphs = {}
    for name, trace in traces.items():
        loader = torch._C._aoti.AOTIModelPackageLoader(str(package), name, False, 1, -1)
        graphs[name] = {
            "extras": list(trace.results.scalars)[2:],
            "buffers": list(trace.results.buffers),
            "gradients": list(trace.results.gradients),
            **checking.check(functions[name], trace, loader.run),
        }

    train = functions["train"]
    limits = indices.limits_of(traces["train"].graph)
    return {
        "target": compiling.target_of(train.device),
        "tensors": [{"names": tensor.names, "role": tensor.role} for tensor in train.state],
        "inputs": [
            {
                "name": name,
                "dtype": archive.dtype_name(name, tensor),
                "shape": list(tensor.shape[1:]),
                **limits.get(place, {}),
            }
            for place, (name, tensor) in enumerate(train.example.items(), len(train.state))
        ],
        "graphs": graphs,
    }
