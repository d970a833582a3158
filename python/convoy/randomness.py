"""A switch that makes a model's random numbers the same in every call.

Compiled dropout draws other masks than eager dropout, so their results cannot be compared. Each
graph therefore takes one more input, a boolean. Training passes true. The check passes false, and
thereby runs the very code that will train, on numbers that eager PyTorch can be given too.
"""

import traceback
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .errors import ExportError, place_in_model

aten = torch.ops.aten

# What each op gives while the switch is off. Eager dropout calls bernoulli_, and must keep all.
_CONSTANTS = {
    **dict.fromkeys([aten.bernoulli, aten.bernoulli_], 1),
    **dict.fromkeys([aten.randint, aten.randint_like, aten.multinomial], 0),
    aten.exponential_: 0.75,
    **dict.fromkeys([aten.randn, aten.randn_like, aten.normal, aten.normal_], 0.5),
}
# These give a pattern instead. A mask that is made from a constant would select all or nothing.
_UNIFORM = (aten.rand, aten.rand_like, aten.uniform_)


def _pattern(like: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Numbers between 0 and 1, of which any few neighbours are spread evenly. They are exact in
    `dtype`, so compiled code finds them on the same side of a threshold as eager code does."""
    levels = min(2**16, round(1 / torch.finfo(dtype).eps))
    golden_stride = int(0.618034 * levels) | 1
    places = torch.arange(like.numel(), device=like.device).view(like.shape)
    return ((((places * golden_stride) & (levels - 1)) + 0.5) / levels).to(dtype)


def _fixed_result(op: Any, args: tuple[Any, ...], drawn: torch.Tensor) -> torch.Tensor:
    """What stands in for `drawn`, which `op` has given for `args`."""
    if op is aten.bernoulli.default:
        return (_pattern(drawn, args[0].dtype) < args[0]).to(drawn.dtype)
    if op.overloadpacket is aten.uniform_:
        low = args[1] if len(args) > 1 else 0
        high = args[2] if len(args) > 2 else 1
        return low + (high - low) * _pattern(drawn, drawn.dtype)
    if op.overloadpacket in _UNIFORM:
        return _pattern(drawn, drawn.dtype)
    return torch.full_like(drawn, _CONSTANTS[op.overloadpacket])


class SwitchedRandomness(TorchDispatchMode):
    """Within this context, random ops give fixed results unless the scalar `is_random` is true."""

    def __init__(self, is_random: torch.Tensor) -> None:
        super().__init__()
        self._is_random = is_random
        self.in_backward = False

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kind = getattr(op, "overloadpacket", None)
        is_dropout = kind is aten.native_dropout and args[2] is not False
        if not is_dropout and kind not in _CONSTANTS and kind not in _UNIFORM:
            return op(*args, **(kwargs or {}))
        if self.in_backward:
            raise ExportError(
                "The backward pass draws random numbers, as activation checkpointing around "
                "dropout does. Once compiled, they would differ from those of the forward pass. "
                "Turn activation checkpointing off." + place_in_model(traceback.extract_stack())
            )
        if is_dropout:
            return self._dropout(*args[:2])
        drawn = op(*args, **(kwargs or {}))
        chosen = torch.where(self._is_random, drawn, _fixed_result(op, args, drawn))
        return drawn.copy_(chosen) if op._schema.is_mutable else chosen

    def _dropout(self, values: torch.Tensor, rate: float) -> tuple[torch.Tensor, torch.Tensor]:
        kept = (torch.rand_like(values, dtype=torch.float32) >= rate) | ~self._is_random
        return values * kept * (1 / (1 - rate) if rate < 1 else 0), kept
