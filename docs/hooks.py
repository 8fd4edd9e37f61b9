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
LINK_OUT_OF_DOCS = re.compile(r"\]\(\.\./([^)#]+)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the generated pages, and the repository's files that the manual links to."""
    for card in sorted(ROOT.glob("model_cards/*.*")):  # the leaderboard links to them all
        files.append(File.generated(config, f"model_cards/{card.name}", abs_src_path=str(card)))
    for page in files.documentation_pages():
        add_linked_files(page, files, config)

    pages = {f"reference/{package}.md": python_reference(package) for package in PACKAGES}
    pages["reference/commands.md"] = command_reference()
    pages["index.md"] = (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Point links that leave `docs/` at the site's copies of those files."""
    return markdown if page.file.generated_by else LINK_OUT_OF_DOCS.sub(r"](\1", markdown)


def add_linked_files(page: File, files: Files, config: MkDocsConfig) -> None:
    """Copy each `../PATH` that the page links to into the site, and what those pages link to."""
    for path in LINK_OUT_OF_DOCS.findall(page.content_string):
        if path not in files.src_uris:
            file = File.generated(config, path, abs_src_path=str(ROOT / path))
            files.append(file)
            if file.is_documentation_page():
                add_linked_files(file, files, config)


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
