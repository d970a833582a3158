"""Compiles a traced graph with AOTInductor, and says what the machine code needs."""

import contextlib
import copy
import platform
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._inductor.codegen.cpp import CppKernel

from .errors import ExportError, first_line
from .tracing import Trace

# The names in /proc/cpuinfo of the extensions that a compiler may use in arithmetic code.
_INSTRUCTION_SETS = re.compile(
    r"s?sse\d.*|avx.*|amx.*|fma4?|f16c|bmi\d|abm|adx|movbe|popcnt|gfni|asimd.*|sve.*|bf16|i8mm|fphp"
)


def target_of(device: torch.device) -> dict[str, Any]:
    """Describes the machines that can run what this one compiles for `device`."""
    listed = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)
    flags = listed[1].split() if listed else []
    target = {
        "torch": ".".join(torch.__version__.split(".")[:2]),
        "device": device.type,
        "machine": platform.machine(),
        "instructions": sorted(filter(_INSTRUCTION_SETS.fullmatch, flags)),
    }
    if device.type == "cuda":
        target["capability"] = "{}.{}".format(*torch.cuda.get_device_capability(device))
    return target


def _with_reshapes(traced: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """Inductor decomposes some ops into others whose results have other strides, so a view that
    was possible in the trace may not be. A reshape is the same view wherever there can be one."""
    copied = copy.deepcopy(traced)
    for node in copied.graph.nodes:
        if node.target in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default):
            node.target = torch.ops.aten.reshape.default
    copied.recompile()
    return copied


@contextlib.contextmanager
def _sums_of_any_length(trace: Trace) -> Iterator[None]:
    """Inductor adds up more than 4096 floats in a cascade, and fewer in a plain loop. Either can
    sum any number, but it records its choice as a limit on the rows. Other code may come to rely on
    such a limit, so it must not be recorded, and cannot just be ignored afterwards."""
    choose = CppKernel.need_use_acc_helper

    def choose_freely(*arguments: Any) -> bool:
        with trace.shapes.suppress_guards():
            return choose(*arguments)

    with mock.patch.object(CppKernel, "need_use_acc_helper", choose_freely):
        yield


def _compile(trace: Trace, arguments: Sequence[torch.Tensor], options: dict[str, Any]) -> list[str]:
    options = {"aot_inductor.package": True, "aot_inductor.embed_kernel_binary": True, **options}
    try:
        with torch.no_grad(), _sums_of_any_length(trace), warnings.catch_warnings():
            # PyTorch 2.10 warns of its own use of this.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            return torch._inductor.aot_compile(
                _with_reshapes(trace.graph), tuple(arguments), options=options
            )
    except Exception as error:
        raise ExportError(
            f"PyTorch's Inductor could not compile the model. {first_line(error)}\n"
            "It needs a C++ compiler, which the variable CXX names, and Triton for a GPU."
        ) from error


def _adds_atomically(files: Sequence[str]) -> bool:
    sources = (Path(file).read_text() for file in files if file.endswith(".cpp"))
    return any(re.search(r"\batomic_add(_vec)?\s*[(<]", source) for source in sources)


def compile_graph(trace: Trace, arguments: Sequence[torch.Tensor]) -> list[str]:
    """Returns the files of the compiled graph, whose results are the same in every run."""
    if not arguments[0].is_cpu:
        was_deterministic = torch.are_deterministic_algorithms_enabled()
        only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            return _compile(trace, arguments, {})
        finally:
            torch.use_deterministic_algorithms(was_deterministic, warn_only=only_warned)

    # A rank's number of threads is known only when it runs. If Inductor plans for one, it lets
    # every thread run the code that only one should, which then divides a mean twice, for example.
    threads = max(2, torch.get_num_threads())
    files = _compile(trace, arguments, {"cpp.dynamic_threads": True, "cpp.threads": threads})
    if _adds_atomically(files):
        # Threads would add in any order. Matrix products and convolutions still use all threads.
        files = _compile(trace, arguments, {"cpp.dynamic_threads": False, "cpp.threads": 1})
    return files
