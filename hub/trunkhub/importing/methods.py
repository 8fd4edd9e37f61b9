"""What is known about the checkpoints that each method's authors released."""

import re
from dataclasses import dataclass
from typing import Literal

from trunkhub.errors import InputError, suggest


@dataclass(frozen=True)
class Method:
    backbone: str = ""
    """A pattern for the prefix of the copy to use, where a checkpoint holds several."""
    normalised: bool = True
    """False if it takes values from 0 to 1, without ImageNet's mean and deviation."""
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"


METHODS = {
    "barlow": Method(),
    "vicreg": Method(),
    "swav": Method(),
    "dino": Method(r"^teacher\.(module\.)?backbone\.$", interpolation="bicubic"),
    "mocov3": Method(r"(^|\.)base_encoder\.$"),
    "simclr": Method(normalised=False),
    "supcon": Method(),
    "paco": Method(r"(^|\.)encoder_q\.$"),
    "gpaco": Method(r"(^|\.)encoder_q\.$"),
}
_LONG_NAMES = {"barlowtwins": "barlow"}


def method_name(name: str) -> str:
    """Return a method's key, however its name is spelt: `MoCo v3` is `mocov3`."""
    key = re.sub(r"[\s_-]", "", name.lower())
    if (key := _LONG_NAMES.get(key, key)) not in METHODS:
        raise InputError(f"unknown --method {name!r}; {suggest(key, METHODS)}")
    return key
