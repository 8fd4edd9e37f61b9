"""Real processes with different shards against one process with the whole batch."""

import pytest
import torch

from tests.training.on_ranks import run_cases
from tests.training.toys import toy
from trunkhub import InputError
from trunkhub.core.launch import launch
from trunkhub_train import list_recipes, load_recipe, train
from trunkhub_train.methods.registry import METHODS, method_class

RESNET18 = {"arch": "resnet18", "model_args": {"zero_init_last": False}, "batch_size": 12}
SGD = {"optimizer": "sgd", "optimizer.lr": 1e-5}  # Adam would magnify rounding around zero
CASES = {
    "supdcl on resnet18": ["supdcl-tiny", RESNET18, 0],
    "cdl on resnet18": ["cdl-tiny", RESNET18, 0],
    "mixup over shards of odd size": ["cdl-tiny", toy(batch_size=18, mixup__alpha=1), 0],
    "norms fused with activations": ["ce-tiny", toy(arch="test_efficientnet", model_args={}), 0],
    "replay without norms": [
        "supdcl-tiny",
        toy(arch="test_convnext", model_args={}, micro_batch_size=5),
        0,
    ],
    "accumulation without norms": [
        "cdl-tiny",
        toy(arch="test_convnext", model_args={}, micro_batch_size=5),
        0,
    ],
    "cdl_self's table": ["cdl-tiny", toy(cdl="self", validation__hold_out=0.01) | SGD, 4],
    "the table over a gathered batch": ["supdcl-tiny", toy(cdl="self") | SGD, 5],
}


def on_ranks(ranks, cases, data, folder):
    out = folder / f"{ranks}.pt"
    if ranks == 1:
        run_cases(cases, str(data), out)
    else:
        launch(run_cases, ranks, cases=cases, data=str(data), out=str(out))
    return torch.load(out)


def assert_equivalent(found, expected):
    for name in expected:
        message = lambda text, name=name: f"{name}: {text}"  # noqa: E731
        torch.testing.assert_close(found[name], expected[name], rtol=1e-6, atol=1e-7, msg=message)


@pytest.fixture(scope="module")
def alone(clothes, tmp_path_factory):
    return on_ranks(1, CASES, clothes, tmp_path_factory.mktemp("alone"))


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_give_the_loss_and_gradients_of_one_process(ranks, alone, clothes, tmp_path):
    assert len(alone["supdcl on resnet18"]["Encoder"]) == 60
    assert all(grad.any() for grad in alone["supdcl on resnet18"]["Encoder"].values())
    assert alone["cdl_self's table"]["validation"]["val/images"] == 4  # three ranks: 1, 1 and 2
    assert alone["cdl_self's table"]["state"]["/objective/cdl.table.means"].std() > 0
    assert_equivalent(on_ranks(ranks, CASES, clothes, tmp_path), alone)


@pytest.mark.slow
def test_every_method_gives_the_result_of_one_process(styles, tmp_path):
    methods = [name for name in METHODS if not method_class(name).sees_images]
    cases = {name: ["ce-tiny", toy(method=name, cdl="self") | SGD, 5] for name in methods}
    assert_equivalent(on_ranks(2, cases, styles, tmp_path), on_ranks(1, cases, styles, tmp_path))


@pytest.mark.parametrize("setting", [{"nproc": 2}, {"overrides": toy(micro_batch_size=8)}])
def test_methods_that_run_the_backbone_are_refused_where_it_is_split(setting, clothes, tmp_path):
    recipes = [r for r in list_recipes() if method_class(load_recipe(r).method.name).sees_images]
    assert recipes == ["arpl-cs", "cdl-cs"]
    for recipe in recipes:
        with pytest.raises(InputError, match="needs one process and whole batches"):
            train(recipe, data=clothes, out=tmp_path / "run", **setting)


def test_a_batch_that_the_ranks_do_not_divide_names_the_nearest_that_they_do(clothes, tmp_path):
    with pytest.raises(InputError, match="use batch_size=30 or 33"):
        train("supdcl-tiny", toy(batch_size=32), data=clothes, out=tmp_path / "run", nproc=3)
    assert not (tmp_path / "run").exists()
