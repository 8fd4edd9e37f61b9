"""The papers' small-image networks. Importing this package registers them with timm."""

from trunkhub.architectures import trunkhub_small  # noqa: F401
