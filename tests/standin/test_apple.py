"""The GPU tests again, on a device without float64, foreach kernels or skipped steps."""

import pytest

from tests import test_gpu
from tests.test_gpu import (  # noqa: F401
    full_float32,
    test_a_replayed_micro_batch_meets_the_same_dropout,
    test_a_step_that_is_not_finite_changes_no_weight,
    test_a_stopped_run_resumes_on_the_gpu,
    test_fit_fine_tunes_and_exports_what_timm_computes,
)
from tests.training.conftest import styles  # noqa: F401
from trunkhub_train.methods.registry import METHODS, method_class

pytestmark = [pytest.mark.standin, pytest.mark.usefixtures("apple")]


@pytest.mark.parametrize("name", METHODS)
def test_a_method_ends_an_epoch(name, styles):  # noqa: F811
    small = {"method__gan_width": 4} if method_class(name).sees_images else {}
    options = {"method": name, "cdl": "self", "optimizer__clip": 1, **small}
    trainer, inputs = test_gpu.on_device("ce-tiny", styles, **options)
    trainer.step = trainer.plan.steps_per_epoch - 1
    assert trainer.train_step(inputs[0])["loss/cdl"].is_cuda
    assert trainer.scaler.skipped == 0
    assert trainer.encoder.autocast is None


@pytest.mark.parametrize("name", ["linear", "linear sgd", "fewshot finetune"])
def test_a_protocol_that_fits_scores_as_on_the_cpu(name, model_folder, clothes, monkeypatch):
    test_gpu.test_a_protocol_scores_as_on_the_cpu(name, model_folder, clothes, monkeypatch)
