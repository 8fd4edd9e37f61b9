"""The weights that ship in the package."""

import socket

import pytest
import timm
import torch

import trunkhub
import trunkhub_eval
from trunkhub.catalog.sources import BUNDLED

NAMES = [f"resnet18.{method}_fashion_mnist" for method in ("supdcl", "cdl_uni", "ce")]


def files_of(name):
    return {path: path.stat().st_size for path in (BUNDLED / name).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", NAMES)
def test_a_bundled_model_loads_offline_and_is_as_good_as_its_card_says(name, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it went online"))
    model = trunkhub.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = trunkhub.open_data("sample").split("test")  # a tenth of the official test images
    with torch.no_grad():
        logits = model(torch.stack([transform(images.image(i)) for i in range(len(images))]))
    (file,) = (BUNDLED / name).glob("results/classify-*.json")
    stated = trunkhub.read_result(file).metrics["top1"]
    assert stated >= 91
    assert 100 * (logits.argmax(1).numpy() == images.labels).mean() == pytest.approx(stated, abs=2)
    assert sum(files_of(name).values()) <= 2_000_000


def test_measuring_a_bundled_model_writes_nothing_into_the_package(clothes):
    before = files_of(NAMES[0])
    assert trunkhub_eval.knn(NAMES[0], clothes).metrics["top1"] > 90
    assert files_of(NAMES[0]) == before
