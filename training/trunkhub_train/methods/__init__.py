"""Training methods. Subclass `Method` in a file of your own to add one."""

from trunkhub_train.losses.class_means import ClassMeans
from trunkhub_train.methods.base import Batch, Context, LossDict, Method, MethodOptions, Phase

__all__ = ["Batch", "ClassMeans", "Context", "LossDict", "Method", "MethodOptions", "Phase"]
