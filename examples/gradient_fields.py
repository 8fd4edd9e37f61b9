"""Draw where each loss pushes a feature, after figure 1 of CDL's supplement.

    python examples/gradient_fields.py docs/gradient-fields.png

Features are points of a plane, and three class vectors lie 120 degrees apart. Every point belongs
to the class that points up. The supplement does not give its own toy's values, so these are ours.
"""

import sys

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from trunkhub_train.losses import cdl_loss
from trunkhub_train.methods import Batch, Context
from trunkhub_train.methods.registry import method_class

ANGLES = torch.deg2rad(torch.tensor([90.0, 210.0, 330.0], dtype=torch.float64))
WEIGHT = torch.stack([ANGLES.cos(), ANGLES.sin()], dim=1)
LEARNT = torch.tensor([[0, 0.8, 0.2], [0.5, 0, 0.5], [0.5, 0.5, 0]])
"""A table such as CDL_self learns: the class on the left is the less like the upper one."""
PANELS = {
    "Cross-entropy": ("ce", None),
    "Label smoothing": ("ls", None),
    "Negative learning": ("nl", None),
    "Complement entropy (COT, CCE)": ("cce", None),
    "Cross-entropy + CDL_uni": ("ce", torch.ones(3, 3)),
    "Cross-entropy + CDL_self": ("ce", LEARNT),
}


def field(title: str, points: Tensor) -> Tensor:
    """Return the negated gradient of a panel's loss at (N, 2) points."""
    name, dissimilarity = PANELS[title]
    kind = method_class(name)
    sizes = {"num_features": 2, "num_classes": 3, "image_size": 1, "stage_channels": ()}
    context = Context(**sizes, domains=(), autocast=None, backbone=nn.Identity())
    points = points.double().requires_grad_()
    logits = points @ WEIGHT.T
    labels = torch.zeros(len(points), dtype=torch.int64)
    batch = Batch(
        views=(points,), logits=logits, stages=(), labels=labels, domains=labels, epoch=0, epochs=1
    )
    loss = sum(kind(kind.Options(name=name), context)(batch).values())
    if dissimilarity is not None:
        loss = loss + cdl_loss(logits, labels, dissimilarity)
    return -len(points) * torch.autograd.grad(loss, points)[0]


def draw(out: str) -> None:
    points = torch.cartesian_prod(torch.linspace(-5, 5, 15), torch.linspace(-3, 7, 15))
    figure = Figure((9, 6.2), layout="constrained")
    for axes, title in zip(figure.subplots(2, 3).flat, PANELS, strict=True):
        axes.quiver(*points.T, *field(title, points).T, color="C0", scale=3, scale_units="xy")
        origin = torch.zeros(3)
        axes.quiver(origin, origin, *WEIGHT.T, color=["C3", "k", "k"], scale=0.5, scale_units="xy")
        axes.set(title=title, aspect="equal", xticks=[], yticks=[])
    figure.savefig(out, dpi=80, metadata={"Software": None})


if __name__ == "__main__":
    draw(sys.argv[1])
