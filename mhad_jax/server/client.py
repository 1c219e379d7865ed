"""Submitting to a server. It needs nothing of the `server` extra."""

import contextlib
import http.client
import ipaddress
import itertools
import json
import secrets
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

from mhad_jax.core.errors import InputError, blame
from mhad_jax.core.files import PathLike
from mhad_jax.core.limits import in_words

_TIMEOUT_SECONDS = 120


class Client:
    """A team's view of a server. The token travels only over TLS or on loopback, unless you `allow_http`."""

    def __init__(self, url: str, token: str, *, allow_http: bool = False) -> None:
        with blame(url, ValueError):
            parts = urllib.parse.urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InputError(f"{url}: a server's address starts with https://")
        if not (token.strip().isascii() and token.strip().isprintable()):
            raise InputError("that is not a token")
        is_local = parts.hostname == "localhost"
        with contextlib.suppress(ValueError):
            is_local = ipaddress.ip_address(parts.hostname).is_loopback
        if parts.scheme == "http" and not (is_local or allow_http):
            raise InputError(f"{url}: plain http would show your token to the network; use https, or --allow_http")
        self._url, self._token = url.rstrip("/"), token.strip()
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if is_local else None))

    def history(self) -> dict[str, Any]:
        return self._request("")

    def submit(self, path: PathLike, test_set: str, name: str, **details: str) -> str:
        """Gives the submission's id. What the server would refuse is found out before the file is sent."""
        history, boundary = self.history(), secrets.token_hex(16)
        if test_set not in history["quota_left"]:
            raise InputError(f"there is no test set {test_set!r}; there are {', '.join(history['quota_left'])}")
        if not (left := history["quota_left"][test_set])["today"]:
            raise InputError(f"your team has used its {'daily' if left['total'] else 'total'} quota on {test_set}")
        with blame(path), Path(path).open("rb") as file:
            size, suffix = file.seek(0, 2), urllib.parse.quote("".join(Path(path).suffixes[-2:]))
            if size > history["upload_limit"]:
                raise InputError(f"{path}: larger than the server's limit of {in_words(history['upload_limit'])}")
            file.seek(0)
            start = f'--{boundary}\r\nContent-Disposition: form-data; name="'
            fields = "".join(
                f'{start}{key}"\r\n\r\n{x}\r\n' for key, x in {"test_set": test_set, "name": name, **details}.items()
            )
            head = f'{fields}{start}file"; filename="submission{suffix}"\r\n\r\n'.encode(errors="replace")
            tail = f"\r\n--{boundary}--\r\n".encode()
            headers = {
                "Content-Type": f"multipart/form-data; boundary={boundary}",
                "Content-Length": str(len(head) + size + len(tail)),
            }
            return self._request("", itertools.chain([head], iter(lambda: file.read(2**20), b""), [tail]), headers)[
                "id"
            ]

    def submission(self, identifier: str) -> dict[str, Any]:
        return self._request(f"/{identifier}")

    def wait(self, identifier: str) -> dict[str, Any]:
        """The submission, once it is scored or refused."""
        pause = 0.05
        while (found := self.submission(identifier))["status"] not in ("scored", "refused"):
            time.sleep(pause := min(1.2 * pause, 5))
        return found

    def _request(self, route: str, body: Any = None, headers: dict[str, str] | None = None) -> dict[str, Any]:
        request = urllib.request.Request(f"{self._url}/api/submissions{route}", body, headers or {})
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        with blame(
            self._url, http.client.HTTPException, ValueError, KeyError, problem="no answer from a mhad-jax server"
        ):
            try:
                with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                    return json.load(response)
            except urllib.error.HTTPError as error:
                is_ours = error.headers.get_content_type() == "application/json"
                raise InputError(f"{self._url}: {json.load(error)['detail'] if is_ours else error}") from None
