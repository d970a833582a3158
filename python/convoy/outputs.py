"""Finds the loss, its count of tokens and the extra outputs in what a model returns."""

from collections.abc import Mapping
from typing import Any

import torch

from .errors import ExportError

_MEAN_REDUCTION = 1


def _fields_of(returned: Any) -> Mapping[str, Any]:
    if isinstance(returned, torch.Tensor):
        return {"loss": returned}
    if isinstance(returned, Mapping):
        return returned
    if hasattr(returned, "_asdict"):
        return returned._asdict()
    names = [*getattr(returned, "__dict__", ()), *getattr(returned, "__slots__", ()), "loss"]
    return {name: getattr(returned, name, None) for name in names}


def _tokens_of_cross_entropy(loss: torch.Tensor) -> torch.Tensor | None:
    """What the mean cross entropy in `loss` divides by, provided that there is exactly one."""
    found, seen, pending = [], set(), [loss.grad_fn]
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        pending.extend(before for before, _ in node.next_functions)
        if node.name().startswith("NllLoss") and node._saved_reduction == _MEAN_REDUCTION:
            found.append(node)
    if len(found) != 1:
        return None
    node = found[0]
    if node._saved_weight is not None:
        return node._saved_total_weight
    # Count in integers, since a 16-bit total is not exact. Python shows the index as unsigned.
    ignored = (node._saved_ignore_index + 2**63) % 2**64 - 2**63
    return (node._saved_target != ignored).sum()


def scalars_of(returned: Any, rows: int) -> dict[str, torch.Tensor]:
    """Returns "loss", then "tokens", and then the other scalar tensors in `returned`."""
    fields = _fields_of(returned)
    loss = fields.get("loss")
    if not isinstance(loss, torch.Tensor):
        raise ExportError(
            f"The model returned a {type(returned).__name__} without a loss. Return the loss, or a "
            "dict or an object that has one. A model from transformers needs `labels` among its "
            "inputs. For a model that only predicts, pass `loss_fn`."
        )
    if loss.dim() != 0 or not loss.is_floating_point():
        raise ExportError(
            f"The loss is {loss.dtype} of shape {list(loss.shape)}, but must be a floating-point "
            "scalar. Return its mean. For a model that only predicts, pass `loss_fn`."
        )

    tokens = fields.get("tokens")
    if tokens is None:
        tokens = _tokens_of_cross_entropy(loss)
    if not isinstance(tokens, torch.Tensor):
        count = rows if tokens is None else tokens
        tokens = torch.full((), count, dtype=torch.float64, device=loss.device)
    if tokens.dim() != 0:
        raise ExportError(
            f"The output 'tokens' has the shape {list(tokens.shape)}, but must be the number of "
            "tokens that the loss is the mean of. Return a sum, or give this output another name."
        )
    extras = {
        name: value.detach().float()
        for name, value in fields.items()
        if name not in ("loss", "tokens") and isinstance(value, torch.Tensor) and value.dim() == 0
    }
    return {"loss": loss, "tokens": tokens.detach().double(), **extras}
