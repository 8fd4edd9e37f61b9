"""What holds for the command line as a whole."""

import subprocess
import sys

import pytest
import typer

import trunkhub
from trunkhub_cli.app import app

HEAVY = ("torch", "timm", "numpy", "pyarrow", "pydantic", "onnxruntime", "huggingface_hub")


def commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield (*path, name)


COMMANDS = list(commands(typer.main.get_command(app)))


def test_help_imports_no_library():
    """This is what keeps it fast; The benchmark `help_start` has the time."""
    arguments = [sys.executable, "-X", "importtime", "-m", "trunkhub_cli", "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint(HEAVY)


def test_every_command_of_the_contract_exists():
    plain = "demo recipes train list info doctor import card push export embed report study"
    plain += " fit predict search serve"
    protocols = "classify linear transfer knn retrieval fewshot openset geometry"
    expected = {(name,) for name in plain.split()} | {("eval", name) for name in protocols.split()}
    expected |= {("gallery", name) for name in ("build", "add", "remove", "info")}
    assert set(COMMANDS) >= expected | {("data", "check"), ("data", "pack")}


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_help_and_usage_errors(command, cli):
    assert cli(*command, "--help").out.startswith(f"Usage: trunkhub {' '.join(command)}")
    wrong = cli(*command, "--no-such-option")
    assert wrong.code == 2
    assert wrong.out == ""


@pytest.mark.parametrize(
    "arguments",
    [
        ("export", "resnet19", "--out", "x.onnx"),
        ("embed", "./absent/model", "sample", "--out", "x.npy"),
        ("eval", "linear", "resnet19", "--data", "sample"),
        ("eval", "linear", "resnet18", "--data", "absent/data"),
        ("card", "./absent/model"),
        ("recipes", "absent"),
        ("study", "absent", "--data", "sample", "--out", "x"),
    ],
)
def test_a_wrong_name_gets_exit_2_and_one_line(arguments, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = cli(*arguments)
    assert outcome.code == 2
    assert outcome.out == ""
    assert outcome.err.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_version_and_recipes(cli):
    assert cli("--version").out == f"{trunkhub.__version__}\n"
    assert "supdcl-tiny" in cli("recipes").out
    assert "# The weight of the decorrelation loss." in cli("recipes", "supdcl-tiny", "--all").out


def test_an_error_names_the_flag_on_the_command_line(cli, model_folder):
    outcome = cli("push", model_folder, "acme/clothes", "--tag", "a b")
    assert "--tag 'a b' cannot name a commit" in outcome.err


def test_an_error_names_the_keyword_in_python_even_after_a_command(cli, model_folder):
    cli("--version")
    with pytest.raises(trunkhub.InputError, match="tag='a b' cannot name a commit"):
        trunkhub.push(model_folder, "acme/clothes", tag="a b")
