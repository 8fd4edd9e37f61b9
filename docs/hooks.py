"""MkDocs hooks that add the generated pages: the home page and the two references."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
PACKAGES = (
    "trunkhub",
    "trunkhub.data",
    "trunkhub_train",
    "trunkhub_train.losses",
    "trunkhub_train.methods",
    "trunkhub_eval",
    "trunkhub_export",
    "trunkhub_serve",
)
PROJECT_FILES = (
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "benchmarks/README.md",
    "evidence/README.md",
    "evidence/*.png",
    "examples/imagenet.sbatch",
    "hub/trunkhub/catalog/bundled/*/curves.png",
    "hub/trunkhub/catalog/bundled/*/recipe.yaml",
    "model_cards/*.*",
)
"""What the manual links to outside `docs/`."""
NOT_SEARCHED = ("model_cards/", "benchmarks/", "evidence/", "CHANGELOG.md")
"""These mention every command and library, and would hide the guides among the results."""


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the generated pages, and the repository's files that the manual links to."""
    for pattern in PROJECT_FILES:
        for path in sorted(ROOT.glob(pattern)):
            uri = path.relative_to(ROOT).as_posix()
            files.append(File.generated(config, uri, abs_src_path=str(path)))

    pages = {f"reference/{package}.md": python_reference(package) for package in PACKAGES}
    pages["reference/commands.md"] = command_reference()
    pages["index.md"] = (ROOT / "README.md").read_text("utf-8")
    for uri, content in pages.items():
        files.append(File.generated(config, uri, content=content))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Rank the page in search, and mend its links: the site has `docs/` at its root."""
    uri = page.file.src_uri
    if uri.startswith(NOT_SEARCHED) and uri != "model_cards/README.md":
        page.meta["search"] = {"exclude": True}
    elif uri.startswith("reference/"):
        page.meta["search"] = {"boost": 0.2}
    if page.file.generated_by:
        return re.sub(r"\]\((\.\./)?docs/", r"](\1", markdown)
    return markdown.replace("](../", "](")


def python_reference(package: str) -> str:
    """Return a page with one mkdocstrings entry for each name in the package's `__all__`."""
    module = importlib.import_module(package)
    blocks = [f"# `{package}`", module.__doc__ or ""]
    for name in sorted(module.__all__, key=str.lower):
        path = f"{package}.{name}"
        if path in PACKAGES:
            blocks.append(f"## `{name}` {{#{path}}}\n\nSee [`{path}`]({path}.md).")
        else:
            blocks.append(f"::: {path}")
    return "\n\n".join(blocks)


def command_reference() -> str:
    """Return Typer's Markdown for every command."""
    typer = [sys.executable, "-X", "utf8", "-m", "typer", "--app", "app", "trunkhub_cli.app"]
    arguments = ["utils", "docs", "--name", "trunkhub", "--title", "Commands"]
    return subprocess.check_output([*typer, *arguments], encoding="utf-8")
