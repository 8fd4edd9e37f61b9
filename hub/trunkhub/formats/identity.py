"""The one answer to "is this the same model?"."""

from typing import NamedTuple


class ModelIdentity(NamedTuple):
    """What a model shares with its exports, results, embeddings and galleries, and nothing else."""

    weights_hash: str
    """The SHA-256 of its tensors."""
    config_hash: str | None
    """The hash of its architecture, classes, adapter and preprocessing, if that is known."""

    def matches(self, other: "ModelIdentity") -> bool:
        """Tell whether both are of one model.

        Release 0.1 stored no hash of the config, so there the weights alone decide.
        """
        if self.weights_hash != other.weights_hash:
            return False
        if self.config_hash is None or other.config_hash is None:
            return True
        return self.config_hash == other.config_hash
