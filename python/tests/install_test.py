"""`pip install ./python` needs nothing from a registry."""

import importlib.metadata
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


class InstallTest(unittest.TestCase):
    def test_pip_installs_every_file_with_the_version_of_the_project(self):
        with tempfile.TemporaryDirectory() as folder:
            source = shutil.copytree(PACKAGE, Path(folder, "python"))
            pip = [sys.executable, "-m", "pip", "install", "--no-index", "--quiet"]
            # Without this, pip would remove a convoy that the environment already has.
            apart = ["--no-deps", "--target", Path(folder, "site")]
            subprocess.run([*pip, *apart, source], check=True)

            installed = {path.name for path in Path(folder, "site/convoy").glob("*.*")}
            self.assertEqual(installed, {path.name for path in PACKAGE.glob("convoy/*.*")})
            (package,) = importlib.metadata.distributions(path=[f"{folder}/site"])
            project = (PACKAGE.parent / "CMakeLists.txt").read_text()
            self.assertEqual(package.version, re.search(r"convoy VERSION (\S+)", project)[1])
