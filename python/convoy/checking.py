"""Checks a compiled graph against eager PyTorch, and finds the sizes of batch that it can take."""

import bisect
import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence

import torch

from .errors import ExportError, first_line, place_of
from .function import ModelFunction, Results
from .tracing import Assumption, Trace

Compiled = Callable[[list[torch.Tensor]], Sequence[torch.Tensor]]

# Larger batches than this are not examined for assumptions that the trace has made.
_MOST_ROWS = 2**20


def _size(tensor: torch.Tensor) -> float:
    """The root of the mean square, in which a NaN or an infinity is a large number."""
    values = tensor.double().nan_to_num(1e30, 2e30, -2e30)
    return values.square().mean().sqrt().item() if tensor.numel() else 0


def _distance(first: torch.Tensor, second: torch.Tensor) -> float:
    return _size(first.double().nan_to_num(1e30) - second.double().nan_to_num(1e30))


def _names(function: ModelFunction, results: Results) -> list[str]:
    return [
        *(f"output '{name}'" for name in results.scalars),
        *(f"buffer '{function.state[place].names[0]}'" for place in results.buffers),
        *(f"gradient of '{function.state[place].names[0]}'" for place in results.gradients),
    ]


def _in_float64(function: ModelFunction, arguments: list[torch.Tensor]) -> Results | None:
    widened = [tensor.double() if tensor.is_floating_point() else tensor for tensor in arguments]
    try:
        return dataclasses.replace(function, autocast=None)(widened)
    except RuntimeError:  # The model names dtypes of its own.
        return None


def _difference(function: ModelFunction, trace: Trace, compiled: Compiled, rows: int) -> str | None:
    """Says what is wrong with the compiled graph's results for `rows` rows, if anything is."""
    arguments = function.arguments(rows)
    try:
        eager = function(arguments)
    except Exception as error:
        return f"the model itself fails:{place_of(error)}\n{first_line(error)}"
    names = _names(function, eager)
    if names != _names(function, trace.results):
        return "the model has other outputs, or uses other parameters"
    actual = compiled(list(arguments))

    is_narrow = function.autocast or any(
        tensor.dtype in (torch.bfloat16, torch.float16) for tensor in arguments
    )
    largest_gradient = max(map(_size, eager.gradients.values()), default=0)
    again = functools.cache(lambda: function(arguments))
    exact = functools.cache(lambda: _in_float64(function, arguments))
    for place, (name, got, wanted) in enumerate(zip(names, actual, eager.flat(), strict=True)):
        if name.startswith("gradient"):
            # Rounding can flip a ReLU, and is all there is to a gradient that should be 0.
            allowed = (0.1 if is_narrow else 0.02) * (_size(wanted) + 1e-2 * largest_gradient)
        elif name in ("output 'loss'", "output 'tokens'") or name.startswith("buffer"):
            allowed = (0.03 if is_narrow else 1e-3) * (_size(wanted) + 1e-3)
        else:
            # An extra output may be an accuracy, in which rounding can flip a whole prediction.
            allowed = (0.5 if is_narrow else 0.02) * (_size(wanted) + 1)
        if got.shape == wanted.shape and _distance(got, wanted) <= allowed:
            continue
        # Some models magnify rounding. Then eager PyTorch is as far from the exact result.
        is_repeatable = _distance(again().flat()[place], wanted) <= allowed
        if is_repeatable and got.shape == wanted.shape and (precise := exact()):
            truth = precise.flat()[place]
            if _distance(got, truth) <= allowed + 4 * _distance(wanted, truth):
                continue
        if _draws_other_randomness(function, arguments):
            warnings.warn(
                "The model draws random numbers inside an op that convoy cannot hold constant, so "
                "its compiled results were not compared with eager PyTorch's.",
                stacklevel=1,
            )
            return None
        return (
            f"the compiled {name} differs from eager PyTorch's by {_distance(got, wanted):.3g}, "
            f"where its size is {_size(wanted):.3g}"
        )
    return None


def _draws_other_randomness(function: ModelFunction, arguments: list[torch.Tensor]) -> bool:
    """Whether the loss depends on PyTorch's seed, and on nothing else, with the switch off."""
    losses = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        losses.append(function(arguments).scalars["loss"].item())
    return losses[0] == losses[1] != losses[2]


def _first_failure(assumption: Assumption, sizes: range) -> int | None:
    return next((rows for rows in sizes if not assumption.holds(rows)), None)


def _last_success(assumption: Assumption, sizes: range) -> int:
    """Takes the assumption to hold up to some size, and no further."""
    return sizes[bisect.bisect(sizes, False, key=lambda rows: not assumption.holds(rows)) - 1]


@contextlib.contextmanager
def _on_several_threads() -> Iterator[None]:
    """Some faults of compiled code show only when it runs on more than one thread."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(2, threads))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_on_several_threads()
def check(function: ModelFunction, trace: Trace, compiled: Compiled) -> dict[str, int]:
    """Raises an ExportError if the graph is wrong. Returns its "min_rows", and any "max_rows"."""
    # Most assumptions only chose between kernels, but one may be an `if` in the model. So try
    # batches for which each is false. If those are all too large to try, it becomes a limit.
    affordable = max(2 * trace.rows, 32)
    sizes: list[int | None] = [trace.rows, trace.rows + 1]
    limits: dict[str, int] = {}
    for assumption in trace.assumptions():
        above = _first_failure(assumption, range(trace.rows, affordable + 1))
        sizes += [_first_failure(assumption, range(2, trace.rows)), above]
        if above is None and not assumption.holds(_MOST_ROWS):
            most = _last_success(assumption, range(affordable, _MOST_ROWS))
            limits["max_rows"] = min(most, limits.get("max_rows", most))

    for rows in dict.fromkeys(size for size in sizes if size):
        if difference := _difference(function, trace, compiled, rows):
            mode = "training" if function.training else "evaluation"
            place = trace.place_that_excludes(rows)
            remedy = (
                f"The model depends on the number of rows here:{place}\nTreat all batches alike."
                if place
                else "A trace keeps what Python computed once, so the model must not depend on "
                "anything but its inputs, parameters and buffers."
            )
            raise ExportError(f"In {mode} mode, for {rows} rows, {difference}.\n{remedy}")
    return {"min_rows": 2 if _difference(function, trace, compiled, 1) else 1, **limits}
