import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import trunkhub
from tests.training.toys import toy
from trunkhub import InputError
from trunkhub_train import Recipe, list_recipes, load_recipe, show_recipe, train
from trunkhub_train.methods.registry import METHODS
from trunkhub_train.recipes.files import BUNDLED
from trunkhub_train.recipes.writing import to_yaml


@pytest.mark.parametrize("name", list_recipes())
def test_a_bundled_recipe_survives_both_ways_of_writing_it(name, tmp_path):
    recipe = load_recipe(name)
    for text in (to_yaml(recipe), show_recipe(name, all_options=True), show_recipe(name)):
        (tmp_path / "copy.yaml").write_text(text)
        assert load_recipe(tmp_path / "copy.yaml") == recipe


def test_every_method_has_a_recipe():
    assert {load_recipe(name).method.name for name in list_recipes()} == set(METHODS)


def test_each_value_of_a_papers_recipe_names_its_source():
    papers = re.compile(r"in1k|imagenet|cifar|openset|fewshot|pacs")
    for path in filter(lambda path: papers.search(path.stem), BUNDLED.glob("*.yaml")):
        for line in path.read_text().splitlines():
            plain = re.fullmatch(r"(description|extend|method|  name): [^{]*|\w+:", line)
            assert plain or "#" in line, f"{path.name}: {line}"


def test_the_papers_headline_settings():
    recipe = load_recipe("supdcl2048-in1k")
    assert recipe.arch == "resnet50"
    assert recipe.epochs == 1000
    assert recipe.batch_size == 2048
    assert recipe.optimizer.name == "lars"
    assert recipe.optimizer.weight_decay == 1.5e-06
    assert recipe.method.decorr == 0.02
    assert recipe.method.ortho == 0.1
    assert recipe.method.corr == 1


def test_files_extend_each_other_and_overrides_come_last(tmp_path):
    (tmp_path / "team").mkdir()
    (tmp_path / "team" / "base.yaml").write_text(
        "extend: cdl-tiny\noptimizer: {lr: 1e-2}\nseed: 010"
    )
    (tmp_path / "team" / "mine.yml").write_text("extend: base.yaml\ncdl: self\noptimizer.clip: 2")
    recipe = load_recipe(tmp_path / "team" / "mine.yml", ["epochs=3", "augment.scale=[0.5, 1]"])
    assert recipe.optimizer.lr == 0.01
    assert recipe.optimizer.clip == 2
    assert recipe.seed == 10
    assert recipe.cdl.name == "self"
    assert recipe.epochs == 3
    assert recipe.augment.scale == (0.5, 1)
    assert recipe.optimizer.weight_decay == load_recipe("cdl-tiny").optimizer.weight_decay


def test_options_do_not_outlive_their_model_or_method():
    assert load_recipe("supdcl-tiny", ["arch=convnext_atto"]).model_args == {}
    assert load_recipe("supdcl-tiny", ["init=007"]).model_dump(include={"arch", "init"}) == {
        "arch": None,
        "init": "007",
    }
    assert load_recipe("ce-finetune", ["arch=resnet18"]).init is None
    assert load_recipe("supdcl-tiny", ["method.epsilon=0.2", "method=ls"]).method.epsilon == 0.2
    assert load_recipe("supdcl-tiny", ["method=supdcl"]) == load_recipe("supdcl-tiny")
    assert load_recipe("cdl-tiny", ["cdl=off"]).cdl.name == "none"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("epoch=3", "did you mean 'epochs'"),
        ("lr=0.1", "did you mean 'optimizer.lr'"),
        ("method.decor=1", "did you mean 'method.decorr'"),
        ("zzz=1", "lists the keys"),
        ("epochs=0", "epochs=0: input should be greater than 0"),
        ("epochs=yes", "not a yes/no option"),
        ("optimizer.lr=.nan", "optimizer.lr=nan"),
        ("method.embedding_size=wide", "method.embedding_size='wide'"),
        ("method=supcdl", "did you mean 'supdcl'"),
        ("method=cdl", "set cdl=uni"),
        ("method=absent.py:Mine", "cannot import"),
        ("method=json:dumps", "no subclass of Method"),
        ("optimizer=lars", "needs a bias_lr"),
        ("augment=3", "is a section"),
        ("augment.scale=[1,", "not valid YAML"),
        ("epochs", "KEY=VALUE"),
        ("format=2", "upgrade trunkhub"),
    ],
)
def test_a_bad_override_is_named_in_one_line(override, message):
    with pytest.raises(InputError, match=re.escape(message)) as error:
        load_recipe("supdcl-tiny", [override])
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"- 1", "not a mapping"),
        (b"epochs: 1\nepochs: 2", "line 2.*given twice"),
        (b"extend: mine.yaml", "extends itself"),
        (b"extend: ce-tyni", "did you mean 'ce-tiny'"),
        (b"seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        (b"description: caf\xe9", "UTF-8"),
        (b"format: 2\nnew_key: 1", "upgrade trunkhub"),
    ],
)
def test_a_bad_file_is_named(content, message, tmp_path):
    (tmp_path / "mine.yaml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "mine.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(encoding, tmp_path):
    (tmp_path / "mine.yaml").write_text("extend: ce-tiny\r\nepochs: 3\r\n", encoding=encoding)
    assert load_recipe(tmp_path / "mine.yaml").epochs == 3
    assert "epochs: 3" in show_recipe(tmp_path / "mine.yaml")


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2)
    ),
    max_leaves=4,
)
keys = st.sampled_from([*Recipe.model_fields, *load_recipe("supdcl-tiny").flat()])


@given(st.dictionaries(keys, values, max_size=2))
def test_any_override_gives_a_recipe_that_round_trips_or_an_input_error(tmp_path_factory, changes):
    try:
        recipe = load_recipe(
            "supdcl-tiny",
            [
                f"{k}={yaml.safe_dump([v], default_flow_style=True)[1:-2]}"
                for k, v in changes.items()
            ],
        )
    except InputError:
        return
    path = tmp_path_factory.getbasetemp() / "round-trip.yaml"
    path.write_text(to_yaml(recipe), encoding="utf-8")
    assert to_yaml(load_recipe(path)) == to_yaml(recipe)


def test_the_catalog_names_the_recipe_that_each_bundled_model_was_trained_with():
    bundled = trunkhub.list_catalog("fashion_mnist")
    assert len(bundled) == 3
    for row in bundled:
        assert load_recipe(row["recipe"]) == load_recipe(Path(row["weights"], "recipe.yaml"))


def test_a_model_names_the_bundled_recipe_that_its_own_extends(clothes, tmp_path):
    (tmp_path / "mine.yaml").write_text("extend: cdl-tiny")
    model = train(tmp_path / "mine.yaml", toy(epochs=1), data=clothes, out=tmp_path / "run")
    assert trunkhub.model_info(model)["recipe"] == "cdl-tiny"
