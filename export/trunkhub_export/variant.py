"""The ways in which one model's weights can give different features."""

from dataclasses import dataclass
from typing import Literal

from trunkhub.core.sizes import CropMode, Size, size_in_words

StoredPrecision = Literal["float32", "fp16", "int8"]
StoredOutput = Literal["embeddings", "unit", "logits", "maps"]
"""Files store `unit` for what `export` calls `normalized`."""


@dataclass(frozen=True, kw_only=True)
class Variant:
    """How features differ from those of the model as it is, run eagerly in float32.

    Its text, such as `fp16+preprocess`, is stored in results and is part of the cache's keys. So
    that text must never change, and nothing needs to parse it.
    """

    precision: StoredPrecision = "float32"
    quantisation_hash: str | None = None
    """Tells apart the int8 graphs of one set of weights."""
    returns: StoredOutput = "embeddings"
    preprocess: bool = False
    """Whether the graph resizes, which it does a little differently from Pillow."""
    image_size: Size | None = None
    """None for the model's own."""
    crop_mode: CropMode | None = None
    """None for the model's own."""
    bf16: bool = False
    """Whether what is stored in float32 is computed in bfloat16."""
    tensorrt: bool = False
    """TensorRT picks its own kernels and precisions."""

    def __str__(self) -> str:
        is_all_bf16 = self.bf16 and self.precision == "float32"
        if is_all_bf16:
            words = ["bf16"]
        elif self.quantisation_hash:
            words = [f"int8-{self.quantisation_hash[:8]}"]
        else:
            words = [self.precision]

        if self.returns != "embeddings":
            words.append(self.returns)
        if self.preprocess:
            words.append("preprocess")
        if self.image_size:
            words.append(f"{size_in_words(self.image_size)}px")
        if self.crop_mode:
            words.append(self.crop_mode)
        if self.bf16 and not is_all_bf16:
            words.append("bf16")
        if self.tensorrt:
            words.append("tensorrt")
        return "+".join(words)
