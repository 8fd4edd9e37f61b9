"""The service's routes. None changes a gallery, fetches a URL or opens a client's path."""

import asyncio
import base64
import hashlib
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.resources import files
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException as AnyHTTPException

from trunkhub.errors import InputError, TrunkhubError
from trunkhub.version import __version__
from trunkhub_export.arrays import Floats, l2_normalize
from trunkhub_export.extractors.base import Extractor
from trunkhub_serve.gallery.reading import Gallery
from trunkhub_serve.options import ServeOptions
from trunkhub_serve.predictor import Predictor, load_predictor
from trunkhub_serve.service.admission import Admission, RequestMetrics, error_response
from trunkhub_serve.service.batching import Batcher

Top = Annotated[int, Query(ge=1, le=100, description="How many to list for each image.")]


class EmbeddingRequest(BaseModel):
    input: str | list[str] = Field(description="Images, each as data:image/jpeg;base64,...")
    model: str | None = Field(None, description="Ignored: the service has one model.")
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(None, description="If given, it must be the model's own.")


class ErrorDetail(BaseModel):
    message: str
    type: str


class ErrorResponse(BaseModel):
    error: ErrorDetail


_ERRORS = {
    413: "The body or an image is past the limit.",
    422: "The request or an image cannot be decoded.",
    429: "The queue is full.",
}


def create_app(
    source: Extractor | Gallery, options: ServeOptions, key: str, *, local: bool
) -> FastAPI:
    predictor = (load_predictor if source.head else Predictor)(
        source, threshold=options["threshold"]
    )
    extractor, metrics = predictor.extractor, RequestMetrics()
    width = extractor.num_features
    batcher = Batcher(extractor, options["max_megapixels"] * 1e6, metrics.batch_size.observe)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        worker = asyncio.create_task(batcher.run())
        yield
        worker.cancel()

    app = FastAPI(title="trunkhub", version=__version__, lifespan=lifespan, redoc_url=None)
    app.add_middleware(Admission, options=options, key=key, local=local, metrics=metrics)
    for kind in (AnyHTTPException, RequestValidationError, TrunkhubError):
        app.add_exception_handler(kind, _explain)

    async def embed_uploads(uploads: list[UploadFile]) -> tuple[Floats, list[str | None]]:
        named = [(upload.filename or "the image", await upload.read()) for upload in uploads]
        return await batcher.embed(named), [upload.filename for upload in uploads]

    post = partial(
        app.post,
        responses={
            code: {"model": ErrorResponse, "description": why} for code, why in _ERRORS.items()
        },
        # Admission checks the key. This only tells the OpenAPI docs to ask for it.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if key else [],
    )

    @post("/predict")
    async def predict(file: list[UploadFile], top: Top = 5) -> JSONResponse:
        """Name each image's best classes, and say whether it is known at all."""
        found = await asyncio.to_thread(
            predictor.from_embeddings, *await embed_uploads(file), top=top
        )
        return JSONResponse(found.to_dict())

    @post("/search")
    async def search(
        file: list[UploadFile], top: Top = 5, thumbnails: bool = False
    ) -> JSONResponse:
        """Find each image's most similar images in the gallery."""
        if not isinstance(source, Gallery):
            raise InputError("this service has no gallery to search; serve a gallery's folder")
        found = await asyncio.to_thread(
            source.search_embeddings, *await embed_uploads(file), top=top
        )
        return JSONResponse(found.to_dict(thumbnails=thumbnails))

    @post("/v1/embeddings")
    async def embeddings(request: EmbeddingRequest) -> JSONResponse:
        """Embed images, in the shape of OpenAI's call. Embeddings have unit length."""
        if request.dimensions not in (None, width):
            raise HTTPException(422, f"this model's embeddings have {width} dimensions")
        uris = [request.input] if isinstance(request.input, str) else request.input
        named = [(f"input {index}", _contents(uri, index)) for index, uri in enumerate(uris)]
        rows = l2_normalize(await batcher.embed(named)).astype("<f4")
        packs = request.encoding_format == "base64"
        values = (
            base64.b64encode(row.tobytes()).decode() if packs else row.tolist() for row in rows
        )
        data = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(values)]
        usage = {"prompt_tokens": 0, "total_tokens": 0}
        return JSONResponse(
            {"object": "list", "data": data, "model": extractor.name, "usage": usage}
        )

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answer once the model is loaded."""
        return {"status": "ok"}

    @app.get("/metrics")
    async def prometheus() -> Response:
        """Give request counts, durations and batch sizes in Prometheus's format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    page, headers = _page()
    app.get("/", include_in_schema=False)(lambda: HTMLResponse(page, headers=headers))
    return app


def _contents(uri: str, index: int) -> bytes:
    prefix, _, payload = uri.partition(",")
    try:
        if prefix.startswith("data:") and prefix.endswith(";base64"):
            return base64.b64decode(payload)
    except ValueError:
        pass
    raise HTTPException(422, f"input {index} is not an image as data:image/jpeg;base64,...")


def _explain(_: Request, error: Any) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        return error_response(422, f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}")
    if isinstance(error, AnyHTTPException):
        return error_response(error.status_code, error.detail)
    return error_response(400 if isinstance(error, InputError) else 500, str(error))


def _page() -> tuple[str, dict[str, str]]:
    """Return the page, with a policy that lets it run its one script and reach only the service."""
    page = files(__package__).joinpath("page.html").read_text("utf-8")
    (script,) = re.findall("<script>(.*)</script>", page, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data: blob:; connect-src 'self'; frame-ancestors 'none'"
    )
    return page, {"Content-Security-Policy": policy}
