"""What a user sees while something runs, and of its result."""

import logging
import subprocess
import sys
import time
import types

import pytest

from tests.training.toys import toy
from trunkhub.core import console
from trunkhub_eval import knn


def wait_until(condition):
    for _ in range(2000):
        if condition():
            return True
        time.sleep(0.005)
    return False


def test_without_a_terminal_a_line_comes_even_during_one_long_step(monkeypatch, caplog):
    assert console.SECONDS_BETWEEN_LINES <= 30
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LINES", 0.01)
    with console.progress("Training", 10) as advance:
        for _ in range(2):
            time.sleep(0.01)
            advance(1, "loss 3")
        assert wait_until(lambda: "Training: 2/10, 0:00:0" in caplog.text)
    assert "left  loss 3" in caplog.text


def test_a_terminal_gets_one_display_for_nested_bars(monkeypatch, capsys):
    monkeypatch.setattr(console._console(), "_force_terminal", True)
    monkeypatch.setattr(console._console(), "is_interactive", True)
    monkeypatch.setenv("TERM", "xterm")
    with console.progress("Training", 10), console.progress("Validating", 3) as advance:
        advance()
        console._bars().refresh()
    shown = capsys.readouterr().err
    assert all(words in shown for words in ("Training", "Validating", "1/3"))
    assert not console._bars().tasks


def test_a_notebook_gets_a_bar_whose_text_stays_text(monkeypatch):
    shown = []
    handle = types.SimpleNamespace(update=lambda data, raw: shown.append(data["text/html"]))
    ipython = types.SimpleNamespace(
        get_ipython=lambda: types.SimpleNamespace(kernel=1),
        display=types.SimpleNamespace(display=lambda *_, **__: handle),
    )
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    with console.progress("<b>", 4, done=1):
        assert wait_until(lambda: shown)
    assert shown[0] == '<progress value="1" max="4"></progress> &lt;b&gt;: 1/4'
    assert shown[-1] == ""


@pytest.mark.slow
def test_train_in_python_says_what_it_does_unless_logging_is_set_up(clothes, tmp_path):
    code = f"""
import logging, sys, trunkhub_train
for out in "ab":
    trunkhub_train.train("ce-tiny", {toy()}, data={str(clothes)!r}, out=out)
    print("end", file=sys.stderr)
    logging.basicConfig(level={logging.WARNING})
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    first, second, _ = done.stderr.split("end\n")
    assert "Epoch 2/2: loss" in first
    assert "Epoch" not in second


def test_a_result_shows_as_a_table_with_rounded_numbers(model_folder, clothes):
    result = knn(model_folder, clothes).model_copy(update={"model": "<i>"})
    top1 = f"{result.metrics['top1']:.1f}"
    assert f"<td>top1</td><td>{top1}</td>" in result._repr_html_()
    assert "<i>" not in result._repr_html_()
    assert str(result).splitlines()[1].split()[:2] == ["top1", top1]
