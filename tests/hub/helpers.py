"""Ways to change a model folder, and to read Markdown independently of trunkhub."""

import json

from markdown_it import MarkdownIt
from safetensors.torch import load_file, save_file

from trunkhub.formats.model_folder import weights_hash

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def edit_config(folder, provenance=(), **changes):
    config = json.loads((folder / "config.json").read_text())
    config["trunkhub"].update(provenance)
    (folder / "config.json").write_text(json.dumps(config | changes))


def edit_weights(folder, change, *, record=True):
    """Replace the weights by `change(weights)` and, if `record`, their recorded hash too."""
    state = change({k: v.clone() for k, v in load_file(folder / "model.safetensors").items()})
    save_file(state, folder / "model.safetensors", metadata={"format": "pt"})
    if record:
        edit_config(folder, {"weights_hash": weights_hash(state)})


def nudge(state):
    return state | {"conv1.weight": state["conv1.weight"] + 0.01}


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def snippets(markdown, language="python"):
    tokens = MARKDOWN.parse(markdown)
    return [token.content for token in tokens if token.type == "fence" and token.info == language]


def assert_refused(outcome, *words, code=2):
    error = outcome.err.strip().splitlines()[-1]
    assert outcome.code == code, outcome.err
    assert outcome.out == "", outcome.err
    assert "Traceback" not in outcome.err
    assert error.startswith("error: ")
    assert all(word in error for word in words), error
