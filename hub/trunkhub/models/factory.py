"""timm's two entry points, for every kind of MODEL."""

from pathlib import Path
from typing import Any

import timm
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from safetensors import SafetensorError
from torch import nn

from trunkhub.errors import InputError, first_line
from trunkhub.files import PathLike
from trunkhub.formats.model_folder import CONFIG, provenance_of
from trunkhub.formats.versions import read_json
from trunkhub.models.resolver import ModelRef, resolve_model


def create_model(
    model_name: PathLike, pretrained: bool = False, *args: Any, **kwargs: Any
) -> nn.Module:
    """Create a model. The arguments are those of `timm.create_model` and mean the same.

    `model_name` may also be a model folder or a run folder. As in timm, weights are random unless
    `pretrained` is true, and the model arrives in training mode.
    """
    return _create(resolve_model(model_name), pretrained, *args, **kwargs)


def list_models(*args: Any, **kwargs: Any) -> list[str]:
    """List model names. The arguments are those of `timm.list_models` and mean the same."""
    return timm.list_models(*args, **kwargs)


def load_pretrained(ref: ModelRef, **kwargs: Any) -> nn.Module:
    """Load a model with its weights, in evaluation mode."""
    return _create(ref, True, **kwargs).eval()


def _create(ref: ModelRef, pretrained: bool, *args: Any, **kwargs: Any) -> nn.Module:
    name = ref.timm_name
    try:
        if ref.kind == "hub":
            config = timm.models._hub.download_from_hf(
                ref.location, CONFIG, kwargs.get("cache_dir")
            )
            provenance_of(read_json(Path(config)), name)
        return timm.create_model(name, pretrained, *args, **kwargs)
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        raise InputError(
            f"cannot download {name} from the Hugging Face Hub ({first_line(error)}); "
            "check the name, the network and, for a private model, your token"
        ) from error
    except (RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"cannot load {name}: {cause}") from error
