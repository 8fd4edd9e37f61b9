"""`create_model`: timm's entry point, for every kind of MODEL."""

import pickle
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

import trunkhub.architectures  # noqa: F401
from trunkhub.catalog.downloads import explained
from trunkhub.core.errors import InputError
from trunkhub.core.files import PathLike
from trunkhub.formats.model_folder import stored_weights_hash
from trunkhub.models.authors import authors_settings
from trunkhub.models.features import mark_projection
from trunkhub.models.resolver import ModelRef, resolve_model
from trunkhub.models.stored import Stored, fetch
from trunkhub.models.strict import check_complete, head_prefixes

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
    refuses weights that leave part of the backbone random or that differ from their recorded hash,
    and it runs OpenAI's CLIP with QuickGELU and DINOv3 with its class token, as their authors do.

    Args:
        model_name: Any MODEL but an exported file.
        pretrained: Load the model's weights.
        pretrained_cfg: A tag, or a config in place of the model's own.
        pretrained_cfg_overlay: Entries to lay over that config.
        checkpoint_path: A file of weights to load after the model is built.
        cache_dir: Where downloads from the Hub are kept.
        **kwargs: timm's other arguments, such as `num_classes` and `features_only`.

    Returns:
        The timm model.
    """
    if isinstance(pretrained_cfg, str) and "." not in str(model_name):
        model_name = f"{model_name}.{pretrained_cfg}"
        pretrained_cfg = None

    ref = resolve_model(model_name, needs_weights=pretrained)
    if kwargs.get("num_classes") == 0 and _embeds_in_last_layer(ref, cache_dir):
        # In timm, `num_classes=0` asks for the embedding. This model's last layer is an adapter
        # that computes it, so that layer has to stay.
        del kwargs["num_classes"]

    return _create(
        ref,
        pretrained,
        pretrained_cfg=pretrained_cfg,
        pretrained_cfg_overlay=pretrained_cfg_overlay,
        checkpoint_path=checkpoint_path,
        cache_dir=cache_dir,
        **kwargs,
    )


def load_pretrained(ref: ModelRef, **kwargs: Any) -> nn.Module:
    """Load a model with its weights, in evaluation mode."""
    return _create(ref, True, **kwargs).eval()


def _embeds_in_last_layer(ref: ModelRef, cache_dir: PathLike | None) -> bool:
    if ref.kind in ("timm", "export"):
        return False
    provenance = fetch(ref, weights=False, cache_dir=cache_dir).provenance
    return bool(provenance and provenance.adapter and provenance.adapter.is_last_layer)


def _create(ref: ModelRef, pretrained: bool, **kwargs: Any) -> nn.Module:
    """Build a resolved model. `kwargs` are timm's arguments."""
    keeps_head = kwargs.get("num_classes") is None and not kwargs.get("features_only")
    if ref.kind in ("timm", "export"):
        is_bare_architecture = not pretrained and "." not in ref.location
        settings = {} if is_bare_architecture else authors_settings(ref)
        model = _create_by_name(ref, pretrained, _with_model_args(kwargs, settings))
    else:
        stored = fetch(ref, weights=pretrained, cache_dir=kwargs.get("cache_dir"))
        settings = stored.config
        kwargs = _with_model_args(kwargs, authors_settings(ref, stored.config))
        model = _load(stored, kwargs) if pretrained else _build(stored, False, kwargs)
        _attach_metadata(model, stored)

    if settings.get("projection") and keeps_head:
        mark_projection(model)
    return model


def _attach_metadata(model: nn.Module, stored: Stored) -> None:
    """Add what timm cannot know: the Hub repository behind a cached folder, and the pixel range."""
    if stored.hub_id and not stored.is_converted:
        config: Any = model.pretrained_cfg
        config.pop("file", None)
        config.update(source="hf-hub", hf_hub_id=stored.hub_id)

    pixel_range = stored.config.get("pixel_range")
    if pixel_range:
        vars(model)["pixel_range"] = pixel_range  # timm's `pretrained_cfg` has no place for it.


def _with_model_args(kwargs: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in the model's own arguments where the caller gave none. None counts as not given."""
    model_args = settings.get("model_args", {})
    return kwargs | {key: value for key, value in model_args.items() if kwargs.get(key) is None}


def _create_by_name(ref: ModelRef, pretrained: bool, kwargs: dict[str, Any]) -> nn.Module:
    build = partial(_build_by_name, ref.timm_name)
    if pretrained and (kwargs.get("pretrained_cfg") or kwargs.get("pretrained_cfg_overlay")):
        # The caller's config may point at other weights than timm's, which may be incomplete.
        model = build(True, kwargs)
        check_complete(model, build, kwargs, ref.timm_name, exact=False)
        return model

    if pretrained and ref.entry and ref.entry.weights:
        # The catalog pins these weights of timm's to one commit and one hash.
        pinned = replace(ref, kind="hub", location=ref.entry.weights.removeprefix("hf-hub:"))
        stored = fetch(pinned, weights=True, cache_dir=kwargs.get("cache_dir"))
        with _checking_hash(stored):
            return build(True, kwargs | {"pretrained_cfg_overlay": {"hf_hub_id": stored.hub_id}})
    return build(pretrained, kwargs)


def _build_by_name(name: str, pretrained: bool, kwargs: Mapping[str, Any]) -> nn.Module:
    try:
        with explained(name, "its weights file"):
            return timm.create_model(name, pretrained, **kwargs)
    except _BAD_FILE_ERRORS as error:
        raise _cannot_load(name, error) from error


@contextmanager
def _checking_hash(stored: Stored) -> Iterator[None]:
    """Hash the weights file during the block, and then refuse it if it is not the recorded one."""
    # hashlib releases the GIL, so hashing runs while timm builds the layers.
    with ThreadPoolExecutor(1) as pool:
        hashing = pool.submit(stored_weights_hash, stored.weights) if stored.hashes else None
        try:
            yield
        finally:
            # Check after a failure too: a changed file explains it better than its symptoms do.
            if hashing:
                stored.check_hash(hashing.result())


def _load(stored: Stored, kwargs: dict[str, Any]) -> nn.Module:
    with _checking_hash(stored):
        model = _load_without_init(stored, kwargs)
        if model is not None:
            return model
        model = _build(stored, True, kwargs)

    # trunkhub saves exactly the model's tensors, so in its own folders a spare one is an error.
    exact = stored.provenance is not None
    check_complete(model, partial(_build, stored), kwargs, stored.label, exact=exact)
    return model


def _load_without_init(stored: Stored, kwargs: dict[str, Any]) -> nn.Module | None:
    """Load without random initialisation, or return None if the model needs timm's loading.

    Random initialisation is most of the time that timm takes to load; saving it pays for the hash.
    """
    if stored.provenance is None or not _keeps_stored_backbone(kwargs):
        return None
    try:
        with torch.device("meta"):
            model = _build(stored, False, kwargs)
    except InputError:  # Some constructors compute with their tensors, and meta ones hold no data.
        return None

    state = load_file(stored.weights)
    dropped_head = head_prefixes(model) if kwargs.get("num_classes") == 0 else ()
    shapes = {key: value.shape for key, value in state.items() if not key.startswith(dropped_head)}
    if not _is_filled_by(model, shapes):
        return None
    model.to_empty(device=torch.get_default_device())
    model.load_state_dict(state, strict=False)
    return model


def _keeps_stored_backbone(kwargs: Mapping[str, Any]) -> bool:
    """Tell whether the arguments at most drop the head or name the cache."""
    return all(
        value is None or key == "cache_dir" or (key == "num_classes" and value == 0)
        for key, value in kwargs.items()
    )


def _is_filled_by(model: nn.Module, shapes: Mapping[str, torch.Size]) -> bool:
    """Tell whether a state dict of these shapes would leave no tensor of `model` uninitialised."""
    state = model.state_dict()
    if shapes != {key: tensor.shape for key, tensor in state.items()}:
        return False

    # Only the constructor fills non-persistent buffers and plain tensor attributes.
    if any(name not in state for name, _ in model.named_buffers()):
        return False
    attributes = (value for module in model.modules() for value in vars(module).values())
    if any(isinstance(value, torch.Tensor) for value in attributes):
        return False

    # `to_empty` would untie parameters that layers share.
    parameter_uses = list(model.named_parameters(remove_duplicate=False))
    return len(parameter_uses) == len(list(model.parameters()))


def _build(stored: Stored, pretrained: bool, kwargs: Mapping[str, Any]) -> nn.Module:
    if not timm.is_model(stored.config["architecture"]):
        raise InputError(
            f"{stored.label} needs the architecture {stored.config['architecture']!r}; "
            "upgrade timm, or first import the package that registers it"
        )
    try:
        with explained(stored.label, "a weights file"):
            if stored.is_converted:
                return _build_from_config(stored.config, kwargs)
            return timm.create_model(stored.timm_name, pretrained, **kwargs)
    except InputError:
        raise
    except (*_BAD_FILE_ERRORS, *_BAD_CONFIG_ERRORS) as error:
        raise _cannot_load(stored.label, error) from error


def _build_from_config(config: Mapping[str, Any], kwargs: Mapping[str, Any]) -> nn.Module:
    """Build a transformers model without weights, for which timm has no folder to read."""
    given = {key: value for key, value in kwargs.items() if value is not None}
    pretrained_cfg = {**config["pretrained_cfg"], "label_names": config.get("label_names")}
    options = {**config["model_args"], **given, "pretrained_cfg": pretrained_cfg}
    return timm.create_model(config["architecture"], False, **options)


def _cannot_load(name: str, error: Exception) -> InputError:
    cause = " ".join(str(error).split())[:300] or type(error).__name__
    return InputError(f"cannot load {name}: {cause}")
