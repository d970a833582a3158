"""Traces a ModelFunction into one graph of ATen ops, in which the number of rows is a symbol."""

import dataclasses
import traceback
from typing import Any

import torch
from torch._export.utils import _compiling_state_context
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.proxy_tensor import make_fx

from .errors import ExportError, first_line, place_in_model, place_of
from .function import ModelFunction, Results

aten = torch.ops.aten


class _Shapes(symbolic_shapes.ShapeEnv):
    """Remembers which line of the model has caused each assumption about the number of rows."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[Any, str] = {}

    def evaluate_expr(self, *args: Any, **kwargs: Any) -> Any:
        known = len(self.guards)
        result = super().evaluate_expr(*args, **kwargs)
        for guard in self.guards[known:]:
            self.places[guard.expr] = place_in_model(traceback.extract_stack())
        return result


@dataclasses.dataclass
class Assumption:
    """Something about the number of rows that was true of the example, and shaped the graph."""

    condition: Any
    # The line of the model that has caused it, or "".
    place: str

    def holds(self, rows: int) -> bool:
        return bool(self.condition.subs(*self.condition.free_symbols, rows))


@dataclasses.dataclass
class Trace:
    """A traced graph. Its arguments are those of ModelFunction.arguments."""

    graph: torch.fx.GraphModule
    # The results as tensors without values, which say what the graph returns.
    results: Results
    # The number of rows that was traced, and the symbol that stands for it.
    rows: int
    symbol: Any
    shapes: _Shapes

    def assumptions(self) -> list[Assumption]:
        """Those of the trace and, once the graph has been compiled, those of the compiler."""
        conditions = (guard.expr for guard in self.shapes.guards)
        return [
            Assumption(condition, self.shapes.places.get(condition, ""))
            for condition in conditions
            if condition.free_symbols == {self.symbol}
        ]

    def place_that_excludes(self, rows: int) -> str:
        """The last line of the model whose assumption does not hold for `rows` rows, or ""."""
        places = [each.place for each in self.assumptions() if each.place and not each.holds(rows)]
        return places[-1] if places else ""


def _embedding_gradient(
    gradient: torch.Tensor, indices: torch.Tensor, rows: int, padding: int, by_frequency: bool
) -> Any:
    """Inductor would add these rows up atomically, in an order that differs from run to run."""
    if by_frequency or not gradient.is_cpu:
        return NotImplemented
    width = gradient.shape[-1]
    indices = indices.reshape(-1, 1).long()
    terms = gradient.reshape(-1, width).to(torch.promote_types(gradient.dtype, torch.float32))
    if padding >= 0:
        terms = terms.masked_fill(indices == padding, 0)
    total = terms.new_zeros(rows, width).scatter_add(0, indices.expand(-1, width), terms)
    return total.to(gradient.dtype)


def trace(function: ModelFunction) -> Trace:
    """Traces `function`, or raises an ExportError that names the line that prevents it."""
    # PyTorch takes a size of 1 for a constant.
    rows = max(function.example_rows, 2)
    shapes = _Shapes()
    mode = FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True)
    symbol = shapes.create_symbol(
        rows, torch._dynamo.source.ConstantSource("rows"), symbolic_shapes.DimDynamic.DYNAMIC
    )
    symbolic_rows = shapes.create_symintnode(symbol, hint=rows)
    batch = range(len(function.state), len(function.state) + len(function.example))
    real_arguments = function.arguments(rows)
    with mode:
        arguments = [
            torch.empty(
                (symbolic_rows, *real.shape[1:]) if place in batch else real.shape,
                dtype=real.dtype,
                device=real.device,
            )
            for place, real in enumerate(real_arguments)
        ]

    traced: list[Results] = []

    def flat_function(*flat: torch.Tensor) -> tuple[torch.Tensor, ...]:
        traced.append(function(flat))
        return traced[0].flat()

    decompositions = {aten.embedding_dense_backward.default: _embedding_gradient}
    try:
        # Libraries skip their checks of tensors' values when torch.compiler.is_compiling().
        with _compiling_state_context():
            graph = make_fx(flat_function, decompositions, tracing_mode="symbolic")(*arguments)
    except ExportError:
        raise
    except symbolic_shapes.GuardOnDataDependentSymNode as error:
        raise ExportError(
            "The model cannot be traced, because Python code depends on the values in a tensor:"
            f"{place_of(error)}\nExpress the choice with tensor ops, such as torch.where."
        ) from error
    except Exception as error:
        raise ExportError(
            f"The model cannot be traced:{place_of(error)}\n{first_line(error)}\n"
            "Write this with PyTorch's ops alone, without reading the values of a tensor."
        ) from error

    result = Trace(graph, traced[0], rows, symbol, shapes)
    if shapes.replace(symbol).is_number:
        place = result.place_that_excludes(rows + 1)
        raise ExportError(
            f"The model works only for batches of {rows} rows:{place}"
            "\nThe ranks' shares of a batch vary, so use `x.shape[0]` or -1 for that size, and "
            "not a number or `len(x)`."
        )
    return result
