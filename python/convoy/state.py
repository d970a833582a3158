"""A model's parameters and buffers as one list, and its Hugging Face config."""

import copy
import dataclasses
from typing import Literal

import torch

from .errors import ExportError

Role = Literal["parameter", "frozen", "buffer", "constant"]


@dataclasses.dataclass
class StateTensor:
    """One tensor of a model, which has several names if it is tied.

    A constant is a buffer that the state_dict leaves out, and so do checkpoints.
    """

    # Its keys in the state_dict, and the attributes that lead to it. They differ in a wrapper.
    names: list[str]
    paths: list[str]
    role: Role
    value: torch.Tensor


def state_of(model: torch.nn.Module) -> list[StateTensor]:
    """Lists each of the model's tensors once."""
    saved = model.state_dict(keep_vars=True)
    keys: dict[int, list[str]] = {}
    for key, value in saved.items():
        keys.setdefault(id(value), []).append(key)
    by_identity: dict[int, StateTensor] = {}
    by_memory: dict[int, str] = {}

    def add(name: str, tensor: torch.Tensor, role: Role) -> None:
        if id(tensor) not in by_identity:
            if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
                raise ExportError(f"'{name}' has no values yet. Initialize the model first.")
            other = by_memory.setdefault(tensor.data_ptr(), name)
            if other != name and tensor.numel() > 0 and role != "constant":
                raise ExportError(
                    f"'{name}' and '{other}' are two tensors in the same memory. To tie them, "
                    "assign the parameter itself, and not its data."
                )
            by_identity[id(tensor)] = StateTensor([], [], role, tensor.detach().contiguous())
        by_identity[id(tensor)].paths.append(name)

    # A wrapper may override named_parameters, to leave itself out of the names.
    for name, parameter in torch.nn.Module.named_parameters(model, remove_duplicate=False):
        add(name, parameter, "parameter" if parameter.requires_grad else "frozen")
    for name, buffer in model.named_buffers(remove_duplicate=False):
        add(name, buffer, "buffer" if id(buffer) in keys or name in saved else "constant")

    # transformers lists the names of a tied weight that it does not store. They go last.
    unstored = getattr(model, "_tied_weights_keys", None) or ()
    for identity, tensor in by_identity.items():
        tensor.names = sorted(keys.get(identity, tensor.paths), key=lambda name: name in unstored)
    return list(by_identity.values())


def config_of(model: torch.nn.Module) -> str | None:
    """The `config.json` that `save_pretrained` would write, if the model is from transformers."""
    config = getattr(model, "config", None)
    if config is None or not hasattr(config, "to_json_string"):
        return None
    config = copy.deepcopy(config)
    config.architectures = [type(model).__name__]
    config.dtype = str(next(model.parameters()).dtype).removeprefix("torch.")
    return config.to_json_string()
