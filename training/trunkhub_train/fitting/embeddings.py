"""The ways from a backbone's activations to an embedding, which all fit inside timm's weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trunkhub_export.arrays import Floats, Ints
from trunkhub_train.fitting.activations import Activations
from trunkhub_train.fitting.adapters import LinearAdapter, fit_adapter
from trunkhub_train.fitting.folds import Validation
from trunkhub_train.fitting.pooling import AttentionPooling, class_token_pooling, train_pooling

_BLENDS = (0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True)
class Route:
    """What is learnt on top of a backbone. By default, nothing is."""

    attention: bool = False
    """Whether attention pooling takes the place of the backbone's own."""
    adapter: str | None = None
    """One of `ADAPTERS`."""
    blend: float = 1.0
    """How far it goes from the identity to that adapter."""

    @property
    def steps(self) -> list[str]:
        steps = ["attention pooling"] if self.attention else []
        return steps + ([f"{self.adapter} {self.blend:.0%}"] if self.adapter else [])


class Embedder:
    """Fits routes to some of the images. Routes and folds that share work do it once."""

    def __init__(self, activations: Activations, validation: Validation, heads: int) -> None:
        """`heads` is the number of the attention's heads."""
        self.activations = activations
        self._labels = validation.labels
        self._train = validation.train
        self._visible = validation.visible
        self._seed = validation.seed
        self._heads = heads
        self._poolings: dict[bytes, AttentionPooling] = {}
        self._adapters: dict[tuple[bool, str, bytes], LinearAdapter] = {}
        self._pooled_by_attention: dict[bytes, Floats] = {}

    def routes(self, *, with_supdcl: bool) -> list[Route]:
        """List what this backbone can hold, the simplest first."""
        routes = [Route()]
        if self.class_token is not None:
            kinds = ["whitening", "SupDCL"] if with_supdcl else ["whitening"]
            routes += [Route(adapter=kind, blend=blend) for kind in kinds for blend in _BLENDS]
        if self.activations.tokens is not None:
            routes += [Route(attention=True)]
            routes += [Route(True, "whitening", blend) for blend in (0.5, 1.0)]
        return routes

    @cached_property
    def class_token(self) -> AttentionPooling | None:
        return class_token_pooling(self.activations, self._train, self._heads)

    def embed(self, route: Route, fitted: Ints) -> Floats:
        """Fit a route to the `fitted` rows, and embed every image but the test images."""
        pooled = self._pooled(route, fitted)
        adapter = self.adapter(route, fitted)
        return pooled if adapter is None else adapter(pooled)

    def embed_test(self, route: Route, test: Ints) -> Floats:
        """Fit a route to all training images, and return the embeddings of the test images."""
        return self.embed_from(self.activations, test, route, self._train)

    def embed_from(
        self, activations: Activations, rows: Ints, route: Route, fitted: Ints
    ) -> Floats:
        """Fit a route to this embedder's `fitted` rows, and embed some rows of any activations."""
        pooled = activations.pooled[rows]
        pooling = self.pooling(route, fitted)
        if route.attention and pooling is not None and len(rows):
            pooled = pooling.embed(activations, rows)
        adapter = self.adapter(route, fitted)
        return pooled if adapter is None else adapter(pooled)

    def pooling(self, route: Route, fitted: Ints) -> AttentionPooling | None:
        """Return the pooling that the saved model needs, or None if it keeps its own."""
        if not route.attention:
            return self.class_token if route.adapter else None
        key = fitted.tobytes()
        if key not in self._poolings:
            self._poolings[key] = train_pooling(
                self.activations, fitted, self._labels, self._heads, self._seed
            )
        return self._poolings[key]

    def adapter(self, route: Route, fitted: Ints) -> LinearAdapter | None:
        if route.adapter is None:
            return None
        key = (route.attention, route.adapter, fitted.tobytes())
        if key not in self._adapters:
            features = self._pooled(route, fitted)[fitted]
            self._adapters[key] = fit_adapter(route.adapter, features, self._labels[fitted])
        return self._adapters[key].blended(route.blend)

    def _pooled(self, route: Route, fitted: Ints) -> Floats:
        if not route.attention:
            return self.activations.pooled
        key = fitted.tobytes()
        if key not in self._pooled_by_attention:
            pooling = self.pooling(route, fitted)
            assert pooling is not None
            pooled = np.zeros_like(self.activations.pooled)
            pooled[self._visible] = pooling.embed(self.activations, self._visible)
            self._pooled_by_attention[key] = pooled
        return self._pooled_by_attention[key]
