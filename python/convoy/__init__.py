"""Compiles a PyTorch model for training with convoy, and reads what a run has produced."""

from .errors import ExportError
from .exporter import export

__all__ = ["ExportError", "export"]
