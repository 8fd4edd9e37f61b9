"""Every option of a recipe, declared once."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    model_validator,
)

from trunkhub.core.hardware import Device, Precision
from trunkhub.core.options import Options, Probability
from trunkhub.core.sizes import CropMode
from trunkhub.data.augment.options import Augment
from trunkhub_train.methods.base import MethodOptions
from trunkhub_train.methods.cdl import CdlOptions

FORMAT = 1
RESUMABLE_KEYS = ("workers", "micro_batch_size", "device", "max_unreadable")
"""The only options that may change when a run is resumed."""
RESCUE_KEYS = ("precision", "optimizer.clip", "max_bad_steps")
"""These may too, after non-finite steps have stopped it: the same steps would fail again."""

BelowOne = Annotated[float, Field(ge=0, lt=1)]


class Mixup(Options):
    """Mixing pairs of training images, and with them their labels."""

    alpha: NonNegativeFloat = 0.0
    """Mixup's Beta parameter; 0 is off."""
    cutmix_alpha: NonNegativeFloat = 0.0
    """CutMix's Beta parameter; 0 is off. With both on, each batch gets one or the other."""
    probability: Probability = 1.0
    """The chance that a batch is mixed."""


class Optimizer(Options):
    name: Literal["adamw", "adam", "sgd", "lars"] = "adamw"
    """SupDCL needs one that ignores the gradient's scale: `adamw` or `lars`."""
    lr: PositiveFloat = 1e-3
    """The peak learning rate."""
    lr_batch: PositiveInt | None = None
    """The batch size that the rates are given for, if they are to grow in proportion to it."""
    bias_lr: PositiveFloat | None = None
    """The rate of biases and norms; null is `lr`. LARS, which does not adapt them, needs one."""
    backbone_lr_scale: NonNegativeFloat | None = 1.0
    """The backbone's rates as a fraction of `lr` and `bias_lr`. For a pretrained backbone the
    default is 0.6 with BatchNorm, and otherwise 0.05."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] | None = 1.0
    """Each block's rate as a fraction of the next one's. For a pretrained backbone the default is
    0.7 with BatchNorm, and otherwise 1."""
    classifier_lr_scale: PositiveFloat = 1.0
    """The linear classifier's rates as a multiple of `lr` and `bias_lr`."""
    weight_decay: NonNegativeFloat = 0.05
    """Decoupled under `adamw`, else added to the gradient."""
    decay_biases: bool = False
    """Decay biases, norms and position embeddings too."""
    momentum: BelowOne = 0.9
    """Also Adam's first beta."""
    nesterov: bool = False
    """For `sgd`."""
    clip: PositiveFloat | None = None
    """The largest norm of the whole gradient."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.name == "lars" and self.bias_lr is None:
            raise ValueError("lars needs a bias_lr of its own, such as 0.0012 beside an lr of 0.2")
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov needs a momentum above 0")
        return self


class Schedule(Options):
    name: Literal["cosine", "step", "constant"] = "cosine"
    """How the learning rate falls after the warm-up."""
    warmup_epochs: NonNegativeFloat = 0.0
    """The length of the linear warm-up, up to half of the run."""
    min_lr_ratio: Probability = 0.0
    """For `cosine`: the last rate as a fraction of the peak."""
    milestones: tuple[PositiveInt, ...] = ()
    """For `step`: the epochs at which the rate falls."""
    factor: Probability = 0.1
    """For `step`: what the rate is multiplied by."""


class Validation(Options):
    hold_out: BelowOne | None = None
    """The fraction of training images set aside if the data has no validation split. Null takes a
    tenth, up to about 10,000 images, from sets with 50 images a class or more, and else none."""
    every: PositiveInt | None = None
    """Epochs between validations; null is a tenth of the run, up to 10."""
    budget: PositiveFloat | None = None
    """The most that all validations may cost, as a fraction of the training steps. It spaces them
    out, unless `every` is set, and thins the training images that they sample."""
    keep: Literal["best", "last"] = "best"
    """The weights that become the model. `best` is by validation top-1, and `last` without any."""


class Recipe(Options):
    """All the options of a training run. Get one from `load_recipe`."""

    format: int = FORMAT
    """The version of the recipe format."""
    description: str = ""
    """One line on what the recipe is for."""
    arch: str | None = None
    """A timm architecture, trained from random weights."""
    model_args: dict[str, JsonValue] = Field(default_factory=dict)
    """Arguments for `timm.create_model`, such as `drop_path_rate`."""
    init: str | None = None
    """A MODEL to start from, in place of `arch`."""
    freeze: BelowOne | None = 0.0
    """The fraction of `init`'s blocks, from the input on, whose weights stay as they are. The stem
    counts as a block. The default is 0.6 with BatchNorm, and otherwise 0.67."""
    freeze_norms: bool = False
    """Normalise by the statistics that `init`'s BatchNorms bring, not by those of the batch."""
    cached_views: PositiveInt | None = None
    """Cycle through this many fixed augmentations of each image, so that the frozen blocks see
    each only once. Null, or outputs beyond 4 GiB, augment anew in every epoch."""
    init_weight: BelowOne | Literal["auto"] = 0.0
    """The weight of `init` in an average with the trained backbone, which becomes the model
    (WiSE-FT). With `auto`, the weight rises with the mAP that `init` has on the training images."""
    image_size: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    """The side of a training image, or [height, width]; null is the model's own."""
    crop_mode: CropMode | None = None
    """`center` crops an image to that shape. `squash` stretches it and `border` pads it, which
    keep the whole image. Null is the pretrained model's, or else `center`."""
    crop_pct: Annotated[float, Field(gt=0, le=1)] | None = None
    """The centre crop's fraction at evaluation. Default: the pretrained model's value. From
    scratch: 1.0 up to 96 px, otherwise 0.875."""
    epochs: PositiveInt | None = None
    """Null chooses 10, or up to 50 for so few images that those make fewer than 100 steps."""
    batch_size: Annotated[int, Field(ge=2)] | None = None
    """Images in a step, over all ranks. Null chooses 16 to 128 by the size of the data."""
    micro_batch_size: PositiveInt | None = None
    """The most images that one rank encodes at a time. The loss still sees the whole batch."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Decides the initial weights, the order of the images and every augmentation."""
    method: SerializeAsAny[MethodOptions] = MethodOptions(name="ce")
    """The training objective, with its own options."""
    cdl: CdlOptions = CdlOptions()
    """The CDL regulariser."""
    augment: Augment = Augment()
    """The augmentation of each view."""
    mixup: Mixup = Mixup()
    """Mixup and CutMix."""
    optimizer: Optimizer = Optimizer()
    """The optimiser and its learning rates."""
    schedule: Schedule = Schedule()
    """The learning rate over the run."""
    validation: Validation = Validation()
    """What is measured between epochs, and which weights are kept."""
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The decay of a moving average of the weights, which is then validated and saved."""
    device: Device = "auto"
    """`auto` prefers GPUs."""
    precision: Precision = "auto"
    """Of the networks; losses are float32. `auto` is bf16 where the device has it natively,
    and else fp16 on a GPU and fp32 on a CPU."""
    compile: bool = False
    """Run the backbone through `torch.compile`."""
    workers: NonNegativeInt | None = None
    """Loader processes for each rank. Null is none on a CPU, and the spare cores beside a GPU."""
    checkpoint_every: PositiveInt | None = None
    """Steps between checkpoints; null is every five minutes."""
    log_every: PositiveInt = 50
    """Steps between lines of `metrics.jsonl`. Each epoch also ends with one."""
    trackers: tuple[Literal["tensorboard", "wandb"], ...] = ()
    """Where else the metrics go."""
    max_unreadable: Probability = 0.01
    """The fraction of training images that may be skipped as unreadable. Unless it is 0, one
    image always may."""
    max_bad_steps: PositiveInt = 25
    """Steps with a non-finite loss or gradient are skipped. This many in a row stop the run."""

    def flat(self) -> dict[str, Any]:
        """Flatten the sections.

        Returns:
            The options by their dotted keys, such as `optimizer.lr`.
        """
        options: dict[str, Any] = {}
        for key, value in self.model_dump(mode="json").items():
            if isinstance(value, dict):
                options |= {f"{key}.{inner}": item for inner, item in value.items()}
            else:
                options[key] = value
        return options
