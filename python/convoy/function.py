"""A model as a pure function of its state and a batch. It is both what is traced, and the eager
reference that the compiled code is checked against."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .errors import ExportError
from .outputs import scalars_of
from .randomness import SwitchedRandomness
from .state import StateTensor


@dataclasses.dataclass
class Results:
    """What one call computes. Buffers and gradients are listed by their place in the state."""

    scalars: dict[str, torch.Tensor]
    buffers: dict[int, torch.Tensor]
    gradients: dict[int, torch.Tensor]

    def flat(self) -> tuple[torch.Tensor, ...]:
        """The tensors in the order in which a compiled graph returns them."""
        return (*self.scalars.values(), *self.buffers.values(), *self.gradients.values())


class _Caller(torch.nn.Module):
    """Lets `functional_call` replace the model's tensors while any function of the model runs."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, function: Callable[[], Any]) -> Any:
        return function()


@dataclasses.dataclass
class ModelFunction:
    """The model in training mode, with its gradients, or in evaluation mode, without."""

    model: torch.nn.Module
    loss_fn: Callable[..., Any] | None
    state: list[StateTensor]
    example: dict[str, torch.Tensor]
    autocast: torch.dtype | None
    training: bool
    # The places of the buffers that the model changes. `find_changed_buffers` sets them.
    changed_buffers: Sequence[int] = ()

    @property
    def device(self) -> torch.device:
        return self.state[0].value.device

    @property
    def example_rows(self) -> int:
        return len(next(iter(self.example.values())))

    def arguments(self, rows: int) -> list[torch.Tensor]:
        """The state, a batch of `rows` rows of the example, and the switch for randomness, off."""
        chosen = torch.arange(rows, device=self.device) % self.example_rows
        batch = [tensor[chosen].contiguous() for tensor in self.example.values()]
        is_random = torch.zeros((), dtype=torch.bool, device=self.device)
        return [*(tensor.value for tensor in self.state), *batch, is_random]

    def find_changed_buffers(self) -> None:
        """Runs the model once to see which buffers it changes. They then belong to the results."""
        arguments = self.arguments(max(self.example_rows, 2))
        with self._mode():
            _, given, after = self._run(arguments)
        changed = []
        for place, tensor in enumerate(self.state):
            now, name = after[place], tensor.names[0]
            # Batch norm changes its statistics without counting a version.
            is_untouched = now is given[place] and now._version == 0
            if is_untouched and torch.allclose(now, tensor.value, 0, 0, equal_nan=True):
                continue
            if tensor.role in ("parameter", "frozen"):
                raise ExportError(
                    f"The forward pass changes the parameter '{name}', which only an optimizer may "
                    "do. Make it a buffer, or compute the changed value as a new tensor."
                )
            if now is None or (now.shape, now.dtype) != (tensor.value.shape, tensor.value.dtype):
                raise ExportError(
                    f"The forward pass changes the shape or dtype of the buffer '{name}'. "
                    "Register it as it is after a pass."
                )
            tensor.role = "buffer"
            changed.append(place)
        self.changed_buffers = changed

    def __call__(self, arguments: Sequence[torch.Tensor]) -> Results:
        with self._mode():
            return self._run(arguments)[0]

    @contextlib.contextmanager
    def _mode(self) -> Iterator[None]:
        modes = {module: module.training for module in self.model.modules()}
        # A model that is in training mode keeps the parts that its user has put into the other.
        if not (self.training and self.model.training):
            self.model.train(self.training)
        try:
            # Evaluation needs autograd's graph too, to find the count of tokens in it.
            with torch.enable_grad():
                yield
        finally:
            for module, training in modes.items():
                module.training = training

    def _run(
        self, arguments: Sequence[torch.Tensor]
    ) -> tuple[Results, list[torch.Tensor], list[torch.Tensor]]:
        """Returns the results, the tensors that the model was given, and those that it had last."""
        # The model may write to what it is given. The compiler removes the copies that it does not.
        *copies, is_random = (argument.clone() for argument in arguments)
        given, batch = copies[: len(self.state)], copies[len(self.state) :]
        trained = [place for place, tensor in enumerate(self.state) if tensor.role == "parameter"]
        for place in trained:
            given[place].requires_grad_()
        by_name = {
            f"model.{path}": value
            for tensor, value in zip(self.state, given, strict=True)
            for path in tensor.paths
        }
        inputs = dict(zip(self.example, batch, strict=True))

        def compute() -> Results:
            with SwitchedRandomness(is_random) as randomness:
                with torch.autocast(self.device.type, self.autocast, self.autocast is not None):
                    returned = (
                        self.loss_fn(self.model, **inputs) if self.loss_fn else self.model(**inputs)
                    )
                scalars = scalars_of(returned, rows=batch[0].shape[0])
                randomness.in_backward = True
                gradients = _gradients(scalars["loss"], given, trained) if self.training else {}
            return Results({**scalars, "loss": scalars["loss"].detach()}, {}, gradients)

        # If the model assigns to a buffer, this call puts the new tensor into `by_name`.
        results = torch.func.functional_call(
            _Caller(self.model), by_name, (compute,), tie_weights=False
        )
        after = [by_name[f"model.{tensor.paths[0]}"] for tensor in self.state]
        results.buffers = {place: after[place].detach() for place in self.changed_buffers}
        return results, given, after


def _gradients(
    loss: torch.Tensor, state: Sequence[torch.Tensor], places: Sequence[int]
) -> dict[int, torch.Tensor]:
    if not loss.requires_grad:
        raise ExportError(
            "The loss depends on no parameter that requires a gradient, so there is nothing to "
            "train. Unfreeze a parameter, and do not detach the loss."
        )
    gradients = torch.autograd.grad(loss, [state[place] for place in places], allow_unused=True)
    return {
        place: gradient.contiguous()
        for place, gradient in zip(places, gradients, strict=True)
        if gradient is not None
    }
