"""Small random models of each family, photographs of mixed sizes, and one shared ONNX export."""

import functools

import pytest
import timm
import torch
from PIL import Image

import trunkhub
from tests.export.reference import CLASSES, PREPROCESSING
from trunkhub.formats.model_folder import Provenance, weights_hash, write_model
from trunkhub.models.config import timm_config
from trunkhub_export import export

_TOKENS = {"img_size": 64, "patch_size": 16, "embed_dim": 24, "depth": 3}
_STAGES = {"depths": [1, 1, 1, 1], "dims": [8, 8, 16, 16]}
FAMILIES = {
    "resnet": ("resnet18", {"channels": [8, 8, 16, 16], "layers": [1, 1, 1, 1]}),
    "mobilenet": ("mobilenetv3_small_050", {}),
    "densenet": ("densenet121", {"growth_rate": 4, "block_config": [1, 1, 1, 1]}),
    "convnext": ("convnext_atto", {**_STAGES, "ls_init_value": 1.0, "conv_mlp": False}),
    "vit": ("vit_tiny_patch16_224", _TOKENS),
    "deit": ("deit_tiny_distilled_patch16_224", _TOKENS),
    "levit": ("levit_128s", {"img_size": 64, "depth": [1, 1, 1]}),
    "dla": ("dla46_c", {}),
}


def settle(model, clothes):
    """Give a random model the statistics of real images, so that its features vary as usual."""
    images = trunkhub.open_data(clothes).split("train")
    for module in model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
            torch.nn.init.normal_(module.bias, std=0.2)
    with torch.no_grad():
        batch = PREPROCESSING([images.image(index) for index in range(0, len(images), 3)])
        model.train()(torch.from_numpy(batch))


@pytest.fixture(scope="session")
def models(tmp_path_factory, clothes):
    """Return the model folder of a family in `FAMILIES`."""

    @functools.cache
    def make(family, num_classes=4, seed=0):
        architecture, model_args = FAMILIES[family]
        torch.manual_seed(seed)
        model = timm.create_model(architecture, num_classes=num_classes, **model_args)
        settle(model, clothes)
        config = timm_config(
            model,
            architecture=architecture,
            model_args=model_args,
            preprocessing=PREPROCESSING,
            label_names=list(CLASSES[:num_classes]),
        )
        state, folder = model.state_dict(), tmp_path_factory.mktemp(family) / "model"
        provenance = Provenance(name=family, weights_hash=weights_hash(state), scoring="max_logit")
        write_model(folder, state, config, provenance)
        return folder

    return make


@pytest.fixture(scope="session")
def resnet(models):
    return models("resnet")


@pytest.fixture(scope="session")
def onnx_file(resnet, clothes):
    export(resnet, resnet / "exports" / "plain.onnx", data=clothes)
    return resnet / "exports" / "plain.onnx"


@pytest.fixture(scope="session")
def raw_onnx_file(resnet, photos):
    path = resnet / "exports" / "raw.onnx"
    export(resnet, path, preprocess=True, data=photos[0].parent)
    return path


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Detailed colour files of mixed shapes, both smaller and larger than a model's input."""
    folder, sample = tmp_path_factory.mktemp("photos"), trunkhub.open_data("sample").images
    for number, size in enumerate([(150, 101), (37, 90), (64, 64), (64, 64), (201, 333)]):
        bands = [sample.image(3 * number + band).convert("L") for band in range(3)]
        image = Image.merge("RGB", bands).resize(size, Image.Resampling.NEAREST)
        image.save(folder / f"{number}.png")
    return sorted(folder.iterdir())
