"""Training methods. Subclass `Method` in a file of your own to add one."""

from trunkhub_train.methods.base import (
    Batch,
    Context,
    LossDict,
    Method,
    MethodOptions,
    Phase,
    Terms,
)
from trunkhub_train.methods.class_means import ClassMeans

__all__ = [
    "Batch",
    "ClassMeans",
    "Context",
    "LossDict",
    "Method",
    "MethodOptions",
    "Phase",
    "Terms",
]
