"""The routes."""

import asyncio
import errno
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from mhad_jax.leaderboard.manifest import DETAILS
from mhad_jax.server import uploads, views
from mhad_jax.server.state import Limits, RefusalError, State

_log = logging.getLogger("mhad_jax.server")
_SILENT_SECONDS = 60
HEADERS = [
    ("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "no-referrer"),
    ("Cache-Control", "no-store"),
]
_USUAL_SUFFIXES = {"pose": ".json", "motion": ".npy"}


def make_app(state: State, limits: Limits, on_submission: Callable[[], None]) -> FastAPI:
    # FastAPI's own documentation pages load scripts from elsewhere.
    app = FastAPI(openapi_url=None)

    def team_of(request: Request) -> str:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return state.team_of(token.strip() if scheme.lower() == "bearer" else "")

    @app.exception_handler(RefusalError)
    def refuse(request: Request, error: RefusalError) -> JSONResponse:
        return JSONResponse(
            {"detail": str(error)}, error.status, {"WWW-Authenticate": "Bearer"} if error.status == 401 else None
        )

    @app.exception_handler(OSError)
    def fail(request: Request, error: OSError) -> JSONResponse:
        _log.error("cannot use the state folder: %s", error)
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        return refuse(request, uploads.full_disk() if is_full else RefusalError(503, "the server cannot use its disk"))

    @app.get("/api/leaderboard")
    def leaderboard() -> JSONResponse:
        return JSONResponse(views.leaderboard(state))

    @app.get("/api/submissions")
    def history(team: Annotated[str, Depends(team_of)]) -> JSONResponse:
        return JSONResponse(views.history(state, team, limits))

    @app.get("/api/submissions/{identifier}")
    def submission(identifier: str, team: Annotated[str, Depends(team_of)]) -> JSONResponse:
        if found := views.submission(state, team, identifier):
            return JSONResponse(found)
        raise RefusalError(404, "your team has no such submission")

    @app.post("/api/submissions", status_code=202)
    async def submit(request: Request, team: Annotated[str, Depends(team_of)]) -> dict[str, Any]:
        identifier = await _receive(request, state, team, limits)
        on_submission()
        return {"id": identifier, "status": "queued"}

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


async def _receive(request: Request, state: State, team: str, limits: Limits) -> str:
    if int(request.headers.get("content-length", 0)) > limits.upload_bytes + uploads.FORM_BYTES:
        raise uploads.too_large(limits.upload_bytes)

    def usual_suffix(test_set: str) -> str:
        return _USUAL_SUFFIXES[state.check_room(team, test_set, limits)]

    def accept(upload: uploads.Upload) -> str:
        """In one thread's turn, which no cancelled request can cut short."""
        try:
            upload.finish(usual_suffix)
            details = {name: upload.fields[name] for name in DETAILS if upload.fields.get(name)}
            return state.accept(upload.path, team, upload.fields["test_set"], upload.fields["name"], details, limits)
        except BaseException:
            upload.discard()
            raise

    upload = None
    try:
        upload = uploads.Upload(
            state.uploads, request.headers.get("content-type", ""), limits.upload_bytes, usual_suffix
        )
        chunks = request.stream()
        while (chunk := await asyncio.wait_for(anext(chunks, None), _SILENT_SECONDS)) is not None:
            await run_in_threadpool(upload.feed, chunk)
    except BaseException as error:
        if upload:
            upload.discard()
        if isinstance(error, ClientDisconnect | TimeoutError):
            raise RefusalError(408, "the upload stopped before its end") from None
        if isinstance(error, ValueError):
            raise RefusalError(400, "the body is not a multipart form with its text in UTF-8") from None
        raise
    return await run_in_threadpool(accept, upload)
