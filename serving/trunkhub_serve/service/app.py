"""The service's routes. None changes a gallery, fetches a URL or opens a client's path."""

import asyncio
import base64
import time
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, File, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException as AnyHTTPException

from trunkhub.core.version import __version__
from trunkhub_export.arrays import l2_normalize
from trunkhub_export.running.extractor import Extractor
from trunkhub_serve.gallery.reading import Gallery
from trunkhub_serve.options import ServeOptions
from trunkhub_serve.service import schemas
from trunkhub_serve.service.access import DOCS_ASSETS
from trunkhub_serve.service.admission import Admission, RequestQueue
from trunkhub_serve.service.errors import error_response
from trunkhub_serve.service.metrics import Metrics
from trunkhub_serve.service.page import read_page
from trunkhub_serve.service.served_model import ImageFile, ServedModel

Uploads = Annotated[schemas.Uploads, File()]
NoParameters = Annotated[schemas.NoParameters, Query()]

_HEALTH_SECONDS = 10
_ERRORS = {
    400: "The service has no classes, or no gallery, for this route.",
    401: "The key is missing or wrong.",
    408: "The body did not arrive in time.",
    413: "The body or an image is past the limit.",
    422: "A parameter is unknown or wrong, or an image cannot be decoded.",
    429: "The queue is full.",
    500: "The model failed.",
    503: "The gallery is being replaced, or the model cannot answer.",
}


def create_app(
    source: Extractor | Gallery, options: ServeOptions, key: str, *, local: bool
) -> FastAPI:
    metrics = Metrics()
    queue = RequestQueue(options, metrics)
    served = ServedModel(source, options, metrics)

    app = FastAPIOffline(
        title="trunkhub", version=__version__, redoc_url=None, static_url=DOCS_ASSETS
    )
    # Admission checks the key. This only tells the API's reference to ask for it.
    asks_for_key = [Depends(HTTPBearer(auto_error=False))] if key else []
    for routes in (_image_routes(served), _openai_routes(served)):
        app.include_router(routes, dependencies=asks_for_key, responses=_documented(*_ERRORS))
    app.include_router(_operator_routes(served, queue, metrics))

    # FastAPI would answer these two itself. All other errors reach Admission.
    for kind in (AnyHTTPException, RequestValidationError):
        app.add_exception_handler(kind, _answer_error)
    app.add_middleware(Admission, queue=queue, metrics=metrics, key=key, local=local)
    if options["cors_origins"]:  # outermost, so that a page can read a refusal too
        app.add_middleware(
            CORSMiddleware,
            allow_origins=options["cors_origins"],
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
        )
    return app


def _image_routes(served: ServedModel) -> APIRouter:
    router = APIRouter()

    @router.post("/predict", response_model=schemas.PredictAnswer)
    async def predict(
        uploads: Uploads, parameters: Annotated[schemas.PredictParameters, Query()]
    ) -> JSONResponse:
        """Name each image's best classes, and say whether it is known at all."""
        files = await _read_uploads(uploads)
        predictions = await served.predict(files, parameters.top, parameters.threshold)
        return JSONResponse(predictions.to_dict())

    @router.post("/search", response_model=schemas.SearchAnswer)
    async def search(
        uploads: Uploads, parameters: Annotated[schemas.SearchParameters, Query()]
    ) -> JSONResponse:
        """Find each image's most similar images in the gallery."""
        results = await served.search(await _read_uploads(uploads), parameters.top)
        return JSONResponse(results.to_dict(thumbnails=parameters.thumbnails))

    @router.get("/model")
    async def model(_: NoParameters) -> schemas.ModelDescription:
        """Describe the model and its classes."""
        return await served.describe()

    return router


def _openai_routes(served: ServedModel) -> APIRouter:
    router = APIRouter(prefix="/v1")
    started = int(time.time())

    @router.post("/embeddings", response_model=schemas.EmbeddingAnswer)
    async def embeddings(request: schemas.EmbeddingRequest, _: NoParameters) -> JSONResponse:
        """Embed images, in the shape of OpenAI's call. Embeddings have unit length."""
        uris = [request.input] if isinstance(request.input, str) else request.input
        files = [_read_data_uri(uri, f"input {index}") for index, uri in enumerate(uris)]
        rows, extractor = await served.embed(files)
        if request.dimensions not in (None, rows.shape[1]):
            raise HTTPException(422, f"this model's embeddings have {rows.shape[1]} dimensions")
        data = []
        for index, row in enumerate(l2_normalize(rows).astype("<f4")):
            if request.encoding_format == "base64":
                embedding = base64.b64encode(row.tobytes()).decode()
            else:
                embedding = row.tolist()
            data.append({"object": "embedding", "index": index, "embedding": embedding})
        usage = {"prompt_tokens": 0, "total_tokens": 0}
        answer = {"object": "list", "data": data, "model": extractor.name, "usage": usage}
        return JSONResponse(answer)

    @router.get("/models")
    async def models(_: NoParameters) -> schemas.ModelList:
        """List the service's one model, in the shape of OpenAI's call."""
        description = await served.describe()
        return schemas.ModelList(data=[schemas.ListedModel(id=description.name, created=started)])

    return router


def _operator_routes(served: ServedModel, queue: RequestQueue, metrics: Metrics) -> APIRouter:
    router = APIRouter()
    page, page_headers = read_page()

    @router.get("/health", responses=_documented(503))
    async def health() -> schemas.Health:
        """Answer 200 if the model and the gallery can answer, and otherwise 503."""
        try:
            # Shielded, so that a check which outlasts this request still finishes what it loads.
            check = asyncio.shield(served.find_problem())
            problem = await asyncio.wait_for(check, _HEALTH_SECONDS)
        except TimeoutError:
            problem = f"the model or the gallery did not answer within {_HEALTH_SECONDS} seconds"
        if problem:
            raise HTTPException(503, problem)
        return schemas.Health(status="busy" if queue.is_full else "ok")

    @router.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """Give request counts, durations and batch sizes in Prometheus's format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @router.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(page, headers=page_headers)

    return router


def _documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {
        status: {"model": schemas.ErrorAnswer, "description": _ERRORS[status]}
        for status in statuses
    }


async def _answer_error(_: Request, error: Exception) -> JSONResponse:
    return error_response(error)


async def _read_uploads(uploads: schemas.Uploads) -> list[ImageFile]:
    return [ImageFile(upload.filename, await upload.read()) for upload in uploads.file]


def _read_data_uri(uri: str, name: str) -> ImageFile:
    prefix, _, payload = uri.partition(",")
    try:
        if prefix.startswith("data:") and prefix.endswith(";base64"):
            return ImageFile(name, base64.b64decode(payload))
    except ValueError:
        pass
    raise HTTPException(422, f"{name} is not an image as data:image/jpeg;base64,...")
