"""The error of `convoy.export`, and how it finds the line of the user's code to blame."""

import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

import torch


class ExportError(Exception):
    """A model cannot be exported. The message says why, where, and what to change."""


def _is_in(frame: traceback.FrameSummary, *folders: str | Path) -> bool:
    return any(Path(frame.filename).is_relative_to(folder) for folder in folders)


def place_in_model(stack: Iterable[traceback.FrameSummary]) -> str:
    """Quotes the innermost line of `stack` that the user wrote, or returns "" if there is none.

    If that line led into a library of models, such as transformers, its line is quoted too.
    """
    packages = sysconfig.get_path("purelib")
    own, library = None, None
    for frame in stack:
        if _is_in(frame, Path(__file__).parent, Path(torch.__file__).parent):
            continue
        if _is_in(frame, packages):
            library = frame
        elif not _is_in(frame, sysconfig.get_path("stdlib")) and "<frozen" not in frame.filename:
            own, library = frame, None
    return "".join(
        f"\n  {frame.filename}:{frame.lineno}, in {frame.name}\n    {frame.line}"
        for frame in (own, library)
        if frame
    )


def place_of(error: BaseException) -> str:
    """Quotes the line of the user's code in which `error` was raised."""
    return place_in_model(traceback.extract_tb(error.__traceback__))


def first_line(error: BaseException) -> str:
    """The type of `error` and the start of its message. PyTorch's messages can fill a screen."""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
