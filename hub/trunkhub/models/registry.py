"""Makes the catalog's names known to timm."""

import functools
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import timm
from timm.models import PretrainedCfg, _registry
from torch import nn

import trunkhub.architectures  # noqa: F401
from trunkhub.catalog.entries import SOURCE, Entry
from trunkhub.catalog.sources import load_catalog
from trunkhub.core.console import log
from trunkhub.formats.model_folder import WEIGHTS
from trunkhub.models.factory import create_model

_SETTABLE = {field.name for field in fields(PretrainedCfg)} - {"url", "file", "state_dict"}
_registered: set[str] = set()
_wrapped: set[str] = set()


def list_models(*args: Any, **kwargs: Any) -> list[str]:
    """List timm's, trunkhub's and the catalog's model names.

    Args:
        *args: As for `timm.list_models`, such as a wildcard filter.
        **kwargs: Likewise, such as `pretrained=True`.

    Returns:
        The sorted names.
    """
    register_catalog()
    return timm.list_models(*args, **kwargs)


def register_catalog() -> None:
    """Let `timm.create_model` and `timm.list_models` take the catalog's names.

    Those names then load through trunkhub, with its checks. timm's own names are unaffected.
    """
    entries = load_catalog(refresh=True)

    # timm has no public call that adds a tag to an architecture of its own, so its tables are
    # edited. The names of an earlier call go first, as the catalog may have changed since.
    for name in _registered:
        _registry._model_pretrained_cfgs.pop(name)
        _registry._model_has_pretrained.discard(name)
        _registry._model_with_tags[name.partition(".")[0]].remove(name)
    _registered.clear()

    for entry in entries.values():
        if entry.is_timms:
            continue
        if not _registry.is_model(entry.architecture):
            log.warning("The catalog's %s has an architecture that timm does not know", entry.name)
        elif entry.name in _registry._model_pretrained_cfgs:
            log.warning("The catalog's %s means other weights in timm; rename it", entry.name)
        else:
            _register(entry)


def _register(entry: Entry) -> None:
    architecture, _, tag = entry.name.partition(".")
    stored = {key: value for key, value in entry.pretrained_cfg.items() if key in _SETTABLE}
    config = replace(PretrainedCfg(**stored), architecture=architecture, tag=tag, source=SOURCE)
    config.license = entry.license
    config.description = entry.description
    if entry.weights and entry.weights.startswith("hf-hub:"):
        config.hf_hub_id = entry.weights.removeprefix("hf-hub:")
    elif entry.weights:
        config.file = str(Path(entry.weights, WEIGHTS))

    _registry._model_pretrained_cfgs[entry.name] = config
    _registry._model_with_tags[architecture].append(entry.name)
    if entry.weights:
        _registry._model_has_pretrained.add(entry.name)
    _registered.add(entry.name)

    if architecture not in _wrapped:
        entrypoints = _registry._model_entrypoints
        entrypoints[architecture] = _with_catalog(architecture, entrypoints[architecture])
        _wrapped.add(architecture)


def _with_catalog(architecture: str, build: Callable[..., nn.Module]) -> Callable[..., nn.Module]:
    """Divert the catalog's tags, since a `PretrainedCfg` holds neither model_args nor a hash."""

    @functools.wraps(build)
    def entrypoint(pretrained: bool = False, **kwargs: Any) -> nn.Module:
        given = kwargs.get("pretrained_cfg")
        if isinstance(given, dict) and given.get("source") == SOURCE:  # as timm's scripts pass it
            given = given.get("tag")
        name = f"{architecture}.{given}" if isinstance(given, str) else ""
        if name not in _registered:
            return build(pretrained=pretrained, **kwargs)
        del kwargs["pretrained_cfg"]
        return create_model(name, pretrained, **kwargs)

    return entrypoint
