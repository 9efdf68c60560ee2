"""The FastAPI app: its routes, and the status that each error gets."""

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from prep.errors import NotFoundError, PrepError, StoreError
from prep.store import Store
from prep.version import __version__
from service import api, schema
from service.access import AccessControl
from service.contents import ContentCache
from service.datasets import RootMonitor
from service.metrics import render_metrics
from service.page import page_response
from service.stores import as_text

_METRICS_TYPE = "text/plain; version=0.0.4"


def create_app(store: Store, *, token: str | None = None, any_host: bool = False) -> FastAPI:
    app = FastAPI(
        title="mosaic-prep",
        version=__version__,
        summary="The status of packs and stored epochs. Read-only.",
        docs_url=None,  # both viewers load their code from a CDN
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    root = app.state.root = RootMonitor(store)
    app.state.contents = ContentCache()
    app.add_middleware(AccessControl, token=token, any_host=any_host)
    # `AccessControl` checks the token. This only tells OpenAPI's readers to send one.
    secured = [Depends(HTTPBearer(auto_error=False))] if token else []
    app.include_router(api.router, dependencies=secured)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return page_response()

    @app.get("/healthz")
    @app.head("/healthz", include_in_schema=False)  # as uptime monitors ask
    async def healthz() -> schema.Health:
        """The process is alive. This never asks the store."""
        return schema.Health()

    @app.get("/readyz", responses=api.errors(503))
    @app.head("/readyz", include_in_schema=False)
    async def readyz() -> schema.Health:
        """ROOT can be listed."""
        try:
            await root.folders.get()
        except StoreError as error:
            if token:  # anyone may ask here, and the cause names the bucket and its server
                raise StoreError("The store cannot be listed.", "/v1/datasets says why.") from error
            raise
        return schema.Health()

    @app.get(
        "/metrics",
        response_class=Response,
        responses=api.errors(401) | {200: {"content": {"text/plain": {}}}},
        dependencies=secured,
    )
    async def metrics() -> Response:
        """Prometheus gauges. If the store cannot be reached, `prep_store_up` is 0."""
        return Response(await render_metrics(root), media_type=_METRICS_TYPE)

    @app.exception_handler(PrepError)
    async def explain(_: Request, error: PrepError) -> Response:
        if isinstance(error, NotFoundError):
            return _error(404, str(error))
        return _error(503 if isinstance(error, StoreError) else 409, str(error))

    @app.exception_handler(404)
    async def explain_route(request: Request, _: Exception) -> Response:
        path = request.scope["path"]
        return _error(404, f"There is no route {path!r}. /openapi.json lists them.")

    @app.exception_handler(RequestValidationError)
    async def explain_query(_: Request, error: RequestValidationError) -> Response:
        faults = (f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors())
        return _error(422, " ".join([*faults, "/openapi.json describes the parameters."]))

    return app


def _error(status: int, detail: str) -> Response:
    return JSONResponse({"detail": as_text(detail)}, status)
