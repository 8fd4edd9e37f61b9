"""Gathers the source of `trunkhub-runtime`, most of which lies outside this folder.

Hatchling's own `force-include` can reach there too, but it cannot leave anything out.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES = ("hub/trunkhub", "export/trunkhub_export", "serving/trunkhub_serve", "cli/trunkhub_cli")
LEFT_OUT = (
    "hub/trunkhub/catalog/bundled",  # weights that only PyTorch reads
    "hub/trunkhub/data/sample",
)


class RuntimeSource(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("the runtime is a copy; to edit the source, use 'pip install -e .'")
        repository = Path(self.root).parent
        left_out = [repository / folder for folder in LEFT_OUT]
        for package in (repository / folder for folder in PACKAGES):
            for file in package.rglob("*"):
                is_source = file.is_file() and "__pycache__" not in file.parts
                if is_source and not any(map(file.is_relative_to, left_out)):
                    build_data["force_include"][str(file)] = str(file.relative_to(package.parent))
        build_data["extra_metadata"][str(repository / "LICENSE")] = "LICENSE"
