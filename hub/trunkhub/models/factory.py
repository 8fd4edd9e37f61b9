"""timm's two entry points, for every kind of MODEL."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

import timm
from safetensors import SafetensorError
from torch import nn

import trunkhub.architectures  # noqa: F401
from trunkhub.catalog.registry import register_catalog
from trunkhub.errors import InputError
from trunkhub.files import PathLike
from trunkhub.formats.model_folder import stored_weights_hash
from trunkhub.models.blank import skipping_draws
from trunkhub.models.downloads import explained
from trunkhub.models.resolver import ModelRef, resolve_model
from trunkhub.models.stored import Stored, fetch
from trunkhub.models.strict import check_complete, watch_loading

_BAD_FILE_ERRORS = (RuntimeError, SafetensorError, pickle.UnpicklingError)
# What a constructor may raise when a config gives it arguments that make no sense.
_BAD_CONFIG_ERRORS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
)


def create_model(
    model_name: PathLike,
    pretrained: bool = False,
    pretrained_cfg: Any = None,
    pretrained_cfg_overlay: dict[str, Any] | None = None,
    checkpoint_path: PathLike | None = None,
    cache_dir: PathLike | None = None,
    **kwargs: Any,
) -> nn.Module:
    """Create a model. The arguments are those of `timm.create_model` and mean the same.

    `model_name` may also be a catalog name, a model folder or a run folder. As in timm, weights are
    random unless `pretrained` is true, and the model arrives in training mode. Unlike timm, it
    refuses weights that leave part of the backbone random or that differ from their recorded hash.
    """
    if isinstance(pretrained_cfg, str) and "." not in str(model_name):
        model_name, pretrained_cfg = f"{model_name}.{pretrained_cfg}", None
    return _create(
        resolve_model(model_name, needs_weights=pretrained),
        pretrained,
        pretrained_cfg=pretrained_cfg,
        pretrained_cfg_overlay=pretrained_cfg_overlay,
        checkpoint_path=checkpoint_path,
        cache_dir=cache_dir,
        **kwargs,
    )


def list_models(*args: Any, **kwargs: Any) -> list[str]:
    """List timm's, trunkhub's and the catalog's names, with the arguments of `timm.list_models`."""
    register_catalog()
    return timm.list_models(*args, **kwargs)


def load_pretrained(ref: ModelRef, **kwargs: Any) -> nn.Module:
    """Load a model with its weights, in evaluation mode."""
    return _create(ref, True, **kwargs).eval()


def _create(ref: ModelRef, pretrained: bool, **kwargs: Any) -> nn.Module:
    if ref.kind in ("folder", "hub"):
        stored = fetch(ref, weights=pretrained, cache_dir=kwargs.get("cache_dir"))
        model = _load(stored, kwargs) if pretrained else _build(stored, False, kwargs)
        if stored.hub_id:
            config: Any = model.pretrained_cfg
            config.pop("file", None)
            config.update(source="hf-hub", hf_hub_id=stored.hub_id)
        return model
    name = ref.timm_name
    try:
        with explained(name, "its weights file"), watch_loading() as mismatch:
            model = timm.create_model(name, pretrained, **kwargs)
    except _BAD_FILE_ERRORS as error:
        raise _cannot_load(name, error) from error
    if kwargs.get("pretrained_cfg") or kwargs.get("pretrained_cfg_overlay"):  # not timm's weights
        check_complete(mismatch, model, name, name, kwargs, exact=False)
    return model


def _load(stored: Stored, kwargs: dict[str, Any]) -> nn.Module:
    architecture, exact = stored.config["architecture"], stored.provenance is not None
    # hashlib lets go of the interpreter, so hashing runs while timm builds the layers.
    with ThreadPoolExecutor(1) as pool, watch_loading() as mismatch:
        hashing = pool.submit(stored_weights_hash, stored.weights) if stored.hashes else None
        try:
            with skipping_draws(kwargs) if exact else nullcontext():
                model = _build(stored, True, kwargs)
        finally:
            if hashing:  # a changed file explains a failure better than its symptoms do
                stored.check_hash(hashing.result())
    check_complete(mismatch, model, stored.label, architecture, kwargs, exact=exact)
    return model


def _build(stored: Stored, pretrained: bool, kwargs: dict[str, Any]) -> nn.Module:
    if not timm.is_model(stored.config["architecture"]):
        raise InputError(
            f"{stored.label} needs the architecture {stored.config['architecture']!r}; "
            "upgrade timm, or first import the package that registers it"
        )
    try:
        with explained(stored.label, "a weights file"):
            return timm.create_model(stored.timm_name, pretrained, **kwargs)
    except InputError:
        raise
    except (*_BAD_FILE_ERRORS, *_BAD_CONFIG_ERRORS) as error:
        raise _cannot_load(stored.label, error) from error


def _cannot_load(name: str, error: Exception) -> InputError:
    cause = " ".join(str(error).split())[:300] or type(error).__name__
    return InputError(f"cannot load {name}: {cause}")
