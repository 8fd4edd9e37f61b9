"""The options of `export` and `embed`, and the ways to run a model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict

from trunkhub.core.files import PathLike
from trunkhub.core.hardware import Device
from trunkhub.core.keywords import Keyword
from trunkhub.core.sizes import CropMode, SizeLike

if TYPE_CHECKING:
    from trunkhub.data.dataset import Dataset

Format = Literal["onnx", "torchscript", "pt2"]
Returns = Literal["embeddings", "normalized", "logits", "maps"]
Precision = Literal["auto", "fp32", "bf16", "fp16", "int8"]
Runtime = Literal["eager", "onnx", "openvino"]


class ExportOptions(TypedDict, total=False):
    """The keyword arguments of `export`."""

    format: Annotated[Format | None, Keyword(None)]
    """By default the file's suffix decides."""
    returns: Annotated[Returns, Keyword("embeddings", metavar="OUTPUT", cli_type=str)]
    """`embeddings`, L2-`normalized` embeddings, `logits` or feature `maps`."""
    scores: Annotated[bool, Keyword(False)]
    """Add two outputs after the embeddings: each class's score and probability, as in `predict`."""
    sidecar: Annotated[bool, Keyword(False)]
    """Write the class names, threshold, decision rule and preprocessing to a `.json` file of the
    same name too, for runtimes that cannot read the file's metadata."""
    stages: Annotated[Sequence[int] | None, Keyword(None, "--stage", cli_type=list[int] | None)]
    """The feature maps to return; by default those of timm's `features_only`."""
    image_size: Annotated[SizeLike | None, Keyword(None, metavar="N|HxW", cli_type=str | None)]
    """The input's side, or its height and width, in pixels; by default the model's own."""
    crop_mode: Annotated[CropMode | None, Keyword(None)]
    """How an image is fitted, if not as the model does. `squash` and `border` keep all of it."""
    preprocess: Annotated[bool, Keyword(False)]
    """Take uint8 NHWC pixels of any size, and resize and normalise in the graph."""
    dynamic_size: Annotated[bool, Keyword(False)]
    """Take any height and width that the architecture does, without resizing."""
    fp16: Annotated[bool, Keyword(False)]
    """Compute in half precision, for GPUs. The input and the outputs stay float32."""
    int8: Annotated[bool, Keyword(False)]
    """Quantise an ONNX graph for CPUs. It needs `data` to calibrate on."""
    data: Annotated["PathLike | Dataset | None", Keyword(None, metavar="DATA", cli_type=str | None)]
    """Images like those that the file will see, to calibrate and check on; else `sample`."""
    calibration_size: Annotated[int, Keyword(128)]
    """How many images calibrate int8."""
    min_cosine: Annotated[float | None, Keyword(None)]
    """The least mean cosine with the eager model: by default 0.9999, 0.999 with `fp16`, 0.998 with
    `preprocess`, and 0.98 with `int8`."""
    min_agreement: Annotated[float | None, Keyword(None, metavar="PERCENT")]
    """The least percentage of images that keep their best class: by default 97 with `int8`, and 90
    with `fp16` or `preprocess`."""
    head: Annotated[bool, Keyword(True)]
    """Store the classifier in the metadata, for `eval classify` and `eval openset`."""
    device: Annotated[Device, Keyword("auto")]
    """Where to check the file."""
    overwrite: Annotated[bool, Keyword(False)]
    """Replace a file that is not an earlier run of this same export."""


class EmbedOptions(TypedDict, total=False):
    """The keyword arguments of `embed`."""

    split: Annotated[str | None, Keyword(None)]
    """`train`, `val` or `test`; by default every image."""
    normalize: Annotated[bool, Keyword(False)]
    """Scale each embedding to unit length."""
    image_size: Annotated[SizeLike | None, Keyword(None, metavar="N|HxW", cli_type=str | None)]
    """The input's side, or its height and width; by default the model's own."""
    crop_mode: Annotated[CropMode | None, Keyword(None)]
    """`center`, `squash` or `border`; by default the model's own, but `squash` for wide images and
    a model that was not trained here."""
    batch_size: Annotated[int, Keyword(64)]
    """The most images in one forward pass."""
    skip_unreadable: Annotated[bool, Keyword(False)]
    """Leave out, with a warning, images that cannot be decoded."""
    device: Annotated[Device, Keyword("auto")]
    """`auto` prefers GPUs. `cuda` without a working one is an error."""
    precision: Annotated[Precision | None, Keyword(None)]
    """`bf16`, or `auto` for the fastest safe way; by default the model's own."""
    runtime: Annotated[Runtime | None, Keyword(None)]
    """What computes; by default what suits the model and the precision."""
    tensorrt: Annotated[bool, Keyword(False)]
    """Run an ONNX file through TensorRT."""
    nproc: Annotated[int | None, Keyword(None)]
    """Processes to share the work among; by default one for each GPU."""
    overwrite: Annotated[bool, Keyword(False)]
    """Replace a file, or unfinished work, that another job left."""
