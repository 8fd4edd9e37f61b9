"""The public names: each is documented, none is lost, and none changes torch or timm."""

import ast
import importlib
import inspect
import json
import re
import subprocess
import sys
import textwrap
from itertools import pairwise

import pytest
import timm

from trunkhub_export.running.classes import imagenet_ids
from trunkhub_train import StudySummary, load_recipe

PACKAGES = ["trunkhub", "trunkhub.data", "trunkhub_export", "trunkhub_eval", "trunkhub_train"]
PACKAGES += ["trunkhub_train.losses", "trunkhub_train.methods", "trunkhub_serve"]
PUBLIC = {
    found.__name__: found
    for module in map(importlib.import_module, PACKAGES)
    for found in (getattr(module, name) for name in module.__all__)
    if inspect.isfunction(found) or (inspect.isclass(found) and "trunkhub" in found.__module__)
}


def undocumented(node, owner_doc=""):
    """Yield what a definition's docstrings leave out."""
    doc = ast.get_docstring(node) or ""
    if not doc and node.name != "__init__":
        yield node.name
    if isinstance(node, ast.ClassDef):
        for child, following in pairwise([*node.body, None]):
            if isinstance(child, ast.AnnAssign) and not child.target.id.startswith("_"):
                if not isinstance(following, ast.Expr):
                    yield f"{node.name}.{child.target.id}"
            elif isinstance(child, ast.FunctionDef) and re.match(
                "[a-z]|__(call|init)__", child.name
            ):
                yield from undocumented(child, doc)
        return
    arguments = [each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)]
    for name in set(arguments) - {"self", "cls"}:
        if not re.search(rf"^ +\**{name}: ", f"{doc}\n{owner_doc}", re.M):
            yield f"{node.name}({name})"
    is_property = any("property" in ast.unparse(each) for each in node.decorator_list)
    if (
        ast.unparse(node.returns) != "None"
        and not is_property
        and not re.search("(Return|Yield)s:", doc)
    ):
        yield f"the result of {node.name}"


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_documents_its_arguments_and_result(name):
    (definition,) = ast.parse(inspect.getsource(PUBLIC[name])).body
    assert not list(undocumented(definition))


def test_a_stored_recipes_earlier_keys_mean_the_same(tmp_path):
    (tmp_path / "old.yaml").write_text("schedule: {floor: 0.25}\nvalidation: {release: last}\n")
    recipe = load_recipe(tmp_path / "old.yaml")
    assert recipe.schedule.min_lr_ratio == 0.25
    assert recipe.validation.keep == "last"


@pytest.mark.parametrize("names", [["own head"], ["classifier top-1", "own head"]])
def test_a_stored_summary_has_a_renamed_measure_once(names):
    cell = {"values": [[7.0]], "mean": None, "difference": None, "paper": None}
    row = {"cells": dict.fromkeys(names, cell), "tuned": {}, "trials": {}, "models": []}
    stored = {"name": "s", "data": "d", "overrides": {}, "seeds": [0], "folds": []}
    summary = StudySummary.model_validate_json(json.dumps(stored | {"rows": {"a": row}}))
    assert summary.model_dump()["rows"]["a"]["cells"] == {"classifier top-1": cell}


def test_imagenet_classes_are_timms():
    from timm.data.imagenet_info import _NUM_CLASSES_TO_SUBSET

    for count, subset in _NUM_CLASSES_TO_SUBSET.items():
        assert imagenet_ids(count) == timm.data.ImageNetInfo(subset).label_names()


def run(code):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_features_neighbours_and_class_names_need_no_torch():
    run("""
        import sys, numpy as np
        from trunkhub_export import Head
        from trunkhub_export.running import cache, classes, similarity
        head = Head(weight=np.zeros((1000, 2)), bias=np.zeros(1000))
        assert classes.match_head(head, ["goldfish"]).names[1] == "goldfish"
        assert "torch" not in sys.modules
    """)


@pytest.mark.slow
def test_torch_and_timm_are_left_as_they_were(model_folder, clothes, tmp_path):
    run(f"""
        import timm, torch, trunkhub, trunkhub_eval, trunkhub_train

        def state():
            hooks = vars(torch.nn.modules.module)
            return (
                {{name: len(hooks[name]) for name in hooks if name.endswith("_hooks")}},
                dict(vars(torch.nn.init)),
                dict(vars(timm.models._builder)),
                torch._C._len_torch_function_stack(),
                torch.backends.cudnn.benchmark,
                torch.get_num_threads(),
                torch.is_grad_enabled(),
                timm.list_models(pretrained=True),
            )

        before = state()
        trunkhub.create_model({str(model_folder)!r}, True, num_classes=7)
        changes = dict(init={str(model_folder)!r}, epochs=1)
        data, out = {str(clothes)!r}, {str(tmp_path / "run")!r}
        trunkhub_eval.knn(trunkhub_train.train("ce-finetune", changes, data=data, out=out), data)
        assert state() == before
    """)
