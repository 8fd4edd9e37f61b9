"""Everything that a step changes, and the step itself."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from timm.utils import ModelEmaV3
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from trunkhub.core.console import log
from trunkhub.core.distributed import DistributedContext
from trunkhub.core.errors import InputError
from trunkhub.core.hardware import Precision, autocast_dtype, seed_generators, unfuse_attention
from trunkhub.models.features import EncoderOutput
from trunkhub.models.heads import check_head_fits, has_bias, write_head
from trunkhub_train.engine.backbone import Encoder, NormalizedEncoder, build_backbone
from trunkhub_train.engine.batches import Batches, Inputs
from trunkhub_train.engine.cutting import cut_after_frozen
from trunkhub_train.engine.finetuning import CACHE_BYTES, FrozenCache
from trunkhub_train.engine.norms import RunningStatistics, freeze_norms, synchronise_norms
from trunkhub_train.engine.optimizers import GradScaler, lr_factor, make_optimizer, set_lr
from trunkhub_train.engine.step import Gradients, Metrics, Objective
from trunkhub_train.losses.class_means import ClassMeans
from trunkhub_train.methods.base import Context, LossDict, Method, Phase
from trunkhub_train.methods.registry import method_class
from trunkhub_train.recipes.plan import Plan


class Trainer:
    def __init__(
        self, plan: Plan, dist: DistributedContext, precision: Precision | None = None
    ) -> None:
        """`precision`, if given, is what the recipe's `auto` meant when the run began."""
        recipe = plan.recipe
        method_type = method_class(plan.recipe.method.name)
        self.plan = plan
        self.dist = dist
        self.step = 0

        # The backbone, which every rank initialises alike.
        seed_generators(dist.device, "weights", recipe.seed)
        self.backbone = build_backbone(recipe, plan.data.classes, method_type.stages, plan.train)
        model = self.backbone.model
        check_head_fits(model, self.backbone.preprocessing.input_size, self.backbone.num_features)
        autocast = autocast_dtype(precision or recipe.precision, dist.device)
        if autocast and dist.device.type == "cpu":
            unfuse_attention(model)
        self.encoder = Encoder(self.backbone, method_type.stages, autocast, compiled=recipe.compile)
        self.encoder.to(dist.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        if recipe.freeze_norms:
            freeze_norms(self.encoder)
        else:
            _check_micro_batches(model, plan, dist)
            synchronise_norms(self.encoder, dist)
        self.frozen_cache = self._build_frozen_cache(method_type)
        self._pretrained_weights = {
            name: parameter.detach().clone()
            for name, parameter in model.named_parameters()
            if parameter.requires_grad and recipe.init_weight
        }

        # The loss, and an optimiser for each of the updates in a step.
        self.method = self._build_method(method_type)
        self.objective = Objective(self.method, recipe.cdl, plan.epochs).to(dist.device)
        self.scaler = GradScaler(recipe.optimizer.clip, scales=autocast == torch.float16)
        self.scaler.to(dist.device)
        self.phases = [self.objective.main, *self.method.phases()]
        self.optimizers = self._build_optimizers()

        # What a step changes besides the weights.
        self._live = nn.ModuleDict({"model": model, "head": self.method.head})
        self._ema = ModelEmaV3(self._live, recipe.ema, use_warmup=True) if recipe.ema else None
        self._statistics = RunningStatistics(self.encoder, self.objective)
        self._tables = [part for part in self.objective.modules() if isinstance(part, ClassMeans)]
        self.gradients = Gradients(
            self.encoder, dist, recipe.micro_batch_size, per_sample=method_type.per_sample
        )

    def batches(self) -> Batches:
        fixed_views = self.plan.recipe.cached_views if self.frozen_cache else None
        return Batches(
            self.plan, type(self.method), self.backbone.preprocessing, self.dist, fixed_views
        )

    def train_step(self, inputs: Inputs) -> Metrics:
        """Train on one batch. Nothing here waits for the device."""
        plan = self.plan
        metrics: Metrics = {}
        factor = lr_factor(plan.recipe.schedule, self.step, plan.steps_per_epoch, plan.epochs)
        if self.frozen_cache is not None:
            inputs = inputs._replace(pixels=self.frozen_cache(inputs.pixels, inputs.keys))

        statistics = self._statistics.save()
        was_skipped = []
        for phase, optimizer in zip(self.phases, self.optimizers, strict=True):
            set_lr(optimizer, factor)
            measured = self.backward(phase, inputs)
            losses = torch.stack(list(measured.values()))
            was_skipped.append(self.scaler.update(optimizer, losses))
            metrics = measured | metrics

        # A step that was not finite must leave no trace in BatchNorm's statistics either.
        is_bad = torch.stack(was_skipped).any()
        self._statistics.restore(statistics, when=is_bad)
        self.scaler.end_step(is_bad)

        self.step += 1
        if self._ema is not None:
            self._ema.update(self._live, step=self.step)
        if self.step % plan.steps_per_epoch == 0:
            for table in self._settle_tables():
                table.end_epoch()
        return metrics

    def backward(self, phase: Phase, inputs: Inputs) -> Metrics:
        """Leave the gradient of a phase's loss over the whole batch in every parameter."""
        keys = (self.plan.recipe.seed, self.step, self.phases.index(phase))
        self.encoder.zero_grad()
        self.objective.zero_grad()
        if phase.optimizer is None:
            metrics = self.gradients(inputs, partial(self._criterion, phase, inputs.mixed), keys)
        else:
            seed_generators(self.dist.device, "loss", *keys)
            images = inputs.pixels[0].permute(0, 3, 1, 2) / 255  # (N, 3, H, W), from 0 to 1
            loss, metrics = self._total(phase.loss(images))
            torch.autograd.backward(loss)

        # DDP averages only the backbone's gradients, so the heads' and the metrics are done here.
        values = torch.stack(list(metrics.values()))
        grads = [head.grad for head in self.objective.parameters() if head.grad is not None]
        self.dist.average_([values, *grads])
        return dict(zip(metrics, values, strict=True))

    def _criterion(
        self, phase: Phase, mixed: float, output: EncoderOutput, targets: Tensor
    ) -> tuple[Tensor, Metrics]:
        epoch = self.step // self.plan.steps_per_epoch
        terms, accuracy = self.objective(phase, output, targets, mixed, epoch)
        loss, metrics = self._total(terms)
        return loss, metrics | {"train/top1": 100 * accuracy}

    def _total(self, terms: LossDict) -> tuple[Tensor, Metrics]:
        loss = torch.stack(list(terms.values())).sum() * self.scaler.scale
        return loss, {f"loss/{name}": term.detach() for name, term in terms.items()}

    @property
    def lr(self) -> float:
        """The last step's learning rate for the backbone's weights."""
        groups = self.optimizers[0].param_groups
        return next(group["lr"] for group in groups if group["params"][0].ndim > 1)

    def evaluation_model(self) -> tuple[Any, Any]:
        """Return the model as it would be saved now, with its head, and that head alone."""
        parts: Any = self._live if self._ema is None else self._ema.module
        write_head(parts["model"], parts["head"].weight, parts["head"].bias)
        return parts["model"], parts["head"]

    @torch.no_grad()
    def average_with_pretrained(self, model: nn.Module, weight: float) -> None:
        """Move a finished model's backbone back towards `init`, by this fraction of the way."""
        for name, pretrained in self._pretrained_weights.items():
            model.get_parameter(name).lerp_(pretrained, weight)

    def state_dict(self) -> dict[str, Any]:
        """Return tensors and plain values that are the same on every rank. All ranks must call."""
        self._settle_tables()
        return {"step": self.step} | {key: part.state_dict() for key, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        for key, part in self._parts().items():
            part.load_state_dict(state[key])
        self.scaler.resume()

    def _parts(self) -> dict[str, Any]:
        # Stored checkpoints have the scaler under the key `guard`.
        parts = {"model": self.backbone.model, "objective": self.objective, "guard": self.scaler}
        for phase, optimizer in zip(self.phases, self.optimizers, strict=True):
            parts[f"optimizer/{phase.name}"] = optimizer
        if self._ema is not None:
            parts["ema"] = self._ema.module
        return parts

    def _settle_tables(self) -> list[ClassMeans]:
        for table in self._tables:
            # Where the batch is gathered, each rank has already counted all of it.
            if self.method.per_sample:
                self.dist.sum_(table.pending)
            table.settle()
        return self._tables

    def _build_frozen_cache(self, method_type: type[Method]) -> FrozenCache | None:
        recipe = self.plan.recipe
        if not recipe.cached_views or recipe.cached_views >= self.plan.epochs:
            return None
        mixes = recipe.mixup.alpha or recipe.mixup.cutmix_alpha
        if not (mixes or method_type.stages or method_type.sees_images or recipe.compile):
            self.encoder.halves = cut_after_frozen(self.backbone.model)
        if self.encoder.halves is not None:
            size = self.backbone.preprocessing.input_size[1:]
            blank = torch.zeros(1, *size, 3, dtype=torch.uint8, device=self.dist.device)
            count = len(self.plan.train) * recipe.cached_views * method_type.views
            bytes_a_view = 4 * self.encoder.run_frozen(blank).numel()
            if bytes_a_view * count <= CACHE_BYTES:
                return FrozenCache(self.encoder.run_frozen)
        self.encoder.halves = None
        log.info(
            "No frozen outputs are kept for this model, method or data; each epoch augments anew"
        )
        return None

    def _build_method(self, method_type: type[Method]) -> Method:
        if method_type.sees_images and len(set(self.backbone.preprocessing.input_size[1:])) > 1:
            raise InputError(
                f"{self.plan.recipe.method.name} makes square images; give one image_size"
            )
        domains = self.plan.train.domain_labels
        context = Context(
            num_features=self.backbone.num_features,
            num_classes=len(self.plan.data.classes),
            domains=tuple(int(domain) for domain in np.unique(domains) if domain >= 0),
            image_size=self.backbone.image_size,
            stage_channels=self.backbone.stage_channels,
            autocast=self.encoder.autocast,
            backbone=NormalizedEncoder(self.encoder).to(self.dist.device),
        )
        if method_type.balances_domains and context.domains and (domains < 0).any():
            raise InputError(f"some training images of {self.plan.data.name} have no domain")
        method = method_type(self.plan.recipe.method, context)
        if not has_bias(self.backbone.model):
            if not isinstance(method.head, nn.Linear):
                raise InputError("this method needs an architecture whose classifier has a bias")
            method.head.register_parameter("bias", None)
        return method

    def _build_optimizers(self) -> list[torch.optim.Optimizer]:
        """A phase may bring its own optimiser. The recipe's then leaves those parameters alone."""
        taken: set[int] = set()
        for phase in self.phases:
            for group in phase.optimizer.param_groups if phase.optimizer else ():
                taken.update(map(id, group["params"]))
        heads = [(name, p) for name, p in self.method.named_parameters() if id(p) not in taken]
        options = self.plan.recipe.optimizer
        model = self.backbone.model
        return [
            phase.optimizer or make_optimizer(options, self.plan.batch_size, model, heads)
            for phase in self.phases
        ]


def _check_micro_batches(model: nn.Module, plan: Plan, dist: DistributedContext) -> None:
    images_a_rank = plan.batch_size // dist.world_size
    micro_batches = math.ceil(images_a_rank / (plan.recipe.micro_batch_size or images_a_rank))
    smallest = images_a_rank // micro_batches
    if smallest * dist.world_size == 1 and any(isinstance(m, _BatchNorm) for m in model.modules()):
        raise InputError("a micro-batch would hold one image, too few for BatchNorm; allow more")
