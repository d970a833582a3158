"""Compiles a PyTorch model for training with convoy, and reads what a run has produced."""

from .errors import ExportError
from .exporter import export
from .runs import load, metrics

__all__ = ["ExportError", "export", "load", "metrics"]
