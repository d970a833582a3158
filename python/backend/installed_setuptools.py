"""A build backend that is the setuptools of the environment into which convoy is installed.

pip hides that environment from a build, and would download setuptools again. Training hosts often
have no network, and PyTorch has already brought setuptools along.
"""

import importlib
import importlib.metadata
import site
import sys
from typing import Any

# The first release that builds wheels without another package.
_OLDEST = (70, 1)

sys.path.extend(site.getsitepackages())


def _missing(config_settings: object = None) -> list[str]:
    try:
        installed = importlib.metadata.version("setuptools").split(".")
    except importlib.metadata.PackageNotFoundError:
        installed = []
    is_usable = tuple(map(int, installed[:2])) >= _OLDEST
    return [] if is_usable else ["setuptools>={}.{}".format(*_OLDEST)]


get_requires_for_build_wheel = _missing
get_requires_for_build_sdist = _missing
get_requires_for_build_editable = _missing


def __getattr__(hook: str) -> Any:
    return getattr(importlib.import_module("setuptools.build_meta"), hook)
