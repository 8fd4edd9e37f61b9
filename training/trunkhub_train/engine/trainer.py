"""Everything that a step changes, and the step itself."""

import math
from typing import Any

import numpy as np
import torch
from timm.utils import ModelEmaV3
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from trunkhub.errors import InputError
from trunkhub_train.engine.backbone import Encoder, UnitImages, build_backbone
from trunkhub_train.engine.batches import Inputs
from trunkhub_train.engine.classifier import check_head_fits, has_bias, install_head
from trunkhub_train.engine.gradients import Gradients, seed_generators
from trunkhub_train.engine.guard import Guard
from trunkhub_train.engine.norms import RunningStatistics, freeze_norms, synchronise_norms
from trunkhub_train.engine.objective import Objective
from trunkhub_train.engine.optimizers import make_optimizer, rate_factor, set_rates
from trunkhub_train.engine.plan import Plan
from trunkhub_train.engine.world import World
from trunkhub_train.methods.base import Context, Method, Phase, Terms
from trunkhub_train.methods.class_means import ClassMeans
from trunkhub_train.methods.registry import method_class

Figures = dict[str, Tensor]
"""A step's measurements by their keys in `metrics.jsonl`. They stay on the device."""


class Trainer:
    def __init__(self, plan: Plan, world: World) -> None:
        recipe, kind = plan.recipe, method_class(plan.recipe.method.name)
        self.plan, self.world, self.step = plan, world, 0
        seed_generators(world.device, "weights", recipe.seed)  # alike on every rank
        self.backbone = build_backbone(recipe, plan.data.classes, kind.stages)
        model = self.backbone.model
        check_head_fits(model, self.backbone.preprocessing.input_size, self.backbone.num_features)
        autocast = _autocast(recipe.precision, world.device)
        self.encoder = Encoder(self.backbone, kind.stages, autocast, compiled=recipe.compile)
        self.encoder.to(world.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        if recipe.freeze_norms:
            freeze_norms(self.encoder)
        else:
            _check_pieces(model, plan, world)
            synchronise_norms(self.encoder, world)
        self.method = self._build_method(kind)
        self.objective = Objective(self.method, recipe.cdl, plan.epochs).to(world.device)
        self.guard = Guard(recipe.optimizer.clip, scales=autocast == torch.float16).to(world.device)
        self.phases = [self.objective.main, *self.method.phases()]
        self.optimizers = self._build_optimizers()
        self._live = nn.ModuleDict({"model": model, "head": self.method.head})
        self._ema = ModelEmaV3(self._live, recipe.ema, use_warmup=True) if recipe.ema else None
        self._statistics = RunningStatistics(self.encoder, self.objective)
        self._tables = [part for part in self.objective.modules() if isinstance(part, ClassMeans)]
        self.gradients = Gradients(
            self.encoder,
            world,
            recipe.micro_batch_size,
            per_sample=kind.per_sample,
        )

    def train_step(self, inputs: Inputs) -> Figures:
        """Train on one batch. Nothing here waits for the device."""
        plan = self.plan
        figures: Figures = {}
        factor = rate_factor(plan.recipe.schedule, self.step, plan.steps_per_epoch, plan.epochs)
        statistics, faults = self._statistics.save(), []
        for phase, optimizer in zip(self.phases, self.optimizers, strict=True):
            set_rates(optimizer, factor)
            measured = self.backward(phase, inputs)
            faults.append(self.guard.update(optimizer, torch.stack(list(measured.values()))))
            figures = measured | figures
        bad = torch.stack(faults).any()
        self._statistics.restore(statistics, when=bad)
        self.guard.end_step(bad)
        self.step += 1
        if self._ema is not None:
            self._ema.update(self._live, step=self.step)
        if self.step % plan.steps_per_epoch == 0:
            for table in self._settle_tables():
                table.end_epoch()
        return figures

    def backward(self, phase: Phase, inputs: Inputs) -> Figures:
        """Leave the gradient of a phase's loss over the whole batch in every parameter."""
        epoch = self.step // self.plan.steps_per_epoch
        names: list[str] = []
        keys = (self.plan.recipe.seed, self.step, self.phases.index(phase))

        def total(terms: Terms, **more: Tensor) -> tuple[Tensor, Tensor]:
            figures = {f"loss/{name}": term for name, term in terms.items()} | more
            names[:] = figures
            loss = torch.stack(list(terms.values())).sum()
            return loss * self.guard.scale, torch.stack(list(figures.values())).detach()

        def loss(outputs: list[Tensor], targets: Tensor) -> tuple[Tensor, Tensor]:
            terms, right = self.objective(phase, outputs, targets, inputs.mixed, epoch)
            return total(terms, **{"train/top1": 100 * right})

        self.encoder.zero_grad()
        self.objective.zero_grad()
        if phase.optimizer is None:
            values = self.gradients(inputs, loss, keys)
        else:
            seed_generators(self.world.device, "loss", *keys)
            value, values = total(phase.loss(inputs.pixels[0].permute(0, 3, 1, 2) / 255))
            torch.autograd.backward(value)
        grads = [head.grad for head in self.objective.parameters() if head.grad is not None]
        self.world.average_([values, *grads])
        return dict(zip(names, values, strict=True))

    @property
    def rate(self) -> float:
        """The last step's learning rate for the backbone's weights."""
        groups = self.optimizers[0].param_groups
        return next(group["lr"] for group in groups if group["params"][0].ndim > 1)

    def finished_model(self) -> tuple[Any, Any]:
        """Return the model as it would be released now, with its head, and that head alone."""
        parts: Any = self._live if self._ema is None else self._ema.module
        install_head(parts["model"], parts["head"].weight, parts["head"].bias)
        return parts["model"], parts["head"]

    def state_dict(self) -> dict[str, Any]:
        """Return tensors and plain values that are the same on every rank. All ranks must call."""
        self._settle_tables()
        return {"step": self.step} | {key: part.state_dict() for key, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        for key, part in self._parts().items():
            part.load_state_dict(state[key])
        self.guard.resume()

    def _parts(self) -> dict[str, Any]:
        parts = {"model": self.backbone.model, "objective": self.objective, "guard": self.guard}
        for phase, optimizer in zip(self.phases, self.optimizers, strict=True):
            parts[f"optimizer/{phase.name}"] = optimizer
        return parts | ({} if self._ema is None else {"ema": self._ema.module})

    def _settle_tables(self) -> list[ClassMeans]:
        for table in self._tables:
            # Where the batch is gathered, each rank has already counted all of it.
            table.sums += (
                self.world.sum_(table.pending) if self.method.per_sample else table.pending
            )
            table.pending.zero_()
        return self._tables

    def _build_method(self, kind: type[Method]) -> Method:
        domains = self.plan.train.domain_labels
        context = Context(
            num_features=self.backbone.num_features,
            num_classes=len(self.plan.data.classes),
            domains=tuple(int(domain) for domain in np.unique(domains) if domain >= 0),
            image_size=self.backbone.image_size,
            stage_channels=self.backbone.stage_channels,
            autocast=self.encoder.autocast,
            backbone=UnitImages(self.encoder).to(self.world.device),
        )
        if kind.balances_domains and context.domains and (domains < 0).any():
            raise InputError(f"some training images of {self.plan.data.name} have no domain")
        method = kind(self.plan.recipe.method, context)
        if not has_bias(self.backbone.model):
            if not isinstance(method.head, nn.Linear):
                raise InputError("this method needs an architecture whose classifier has a bias")
            method.head.register_parameter("bias", None)
        return method

    def _build_optimizers(self) -> list[torch.optim.Optimizer]:
        own = [phase.optimizer for phase in self.phases if phase.optimizer is not None]
        taken = {id(p) for optimizer in own for g in optimizer.param_groups for p in g["params"]}
        heads = [(name, p) for name, p in self.method.named_parameters() if id(p) not in taken]
        options, model = self.plan.recipe.optimizer, self.backbone.model
        return [
            phase.optimizer or make_optimizer(options, self.plan.batch_size, model, heads)
            for phase in self.phases
        ]


def _autocast(precision: str, device: torch.device) -> torch.dtype | None:
    if precision == "auto" and device.type == "cuda":
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision)


def _check_pieces(model: nn.Module, plan: Plan, world: World) -> None:
    own = plan.batch_size // world.size
    smallest = own // math.ceil(own / (plan.recipe.micro_batch_size or own))
    if smallest * world.size == 1 and any(isinstance(m, _BatchNorm) for m in model.modules()):
        raise InputError("a micro-batch would hold one image, too few for BatchNorm; allow more")
