"""An HTTP server, and what lets us in. No message shows a secret, or a URL's path, which may be one."""

from __future__ import annotations

import base64
import os
import ssl
from pathlib import Path
from urllib.parse import unquote

import urllib3
from urllib3.exceptions import HTTPError, LocationParseError

from evostream.io.errors import UsageError, visible

File = str | os.PathLike[str] | None

CONNECT_SECONDS = 5
# For a fault that passes within seconds. Whoever asked decides what to do about a longer one.
RETRY = urllib3.Retry(
    total=3,
    allowed_methods=None,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=0.25,
    raise_on_status=False,
)
QUOTED_REPLY = 300


class ServerError(OSError):
    """The server could not be reached, or did not do what was asked."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Server:
    """The token or password is in a file, or else in `EVOSTREAM_<ROLE>_TOKEN` or `EVOSTREAM_<ROLE>_PASSWORD`.

    A password goes with the user name in the URL. Files are read for each request, as tokens are rotated.
    """

    def __init__(
        self, role: str, url: str, read_seconds: float, token_file: File, password_file: File, ca_file: File
    ) -> None:
        self.failures = 0
        self._role = role
        self._files = {"token": token_file, "password": password_file}
        try:
            self._url = urllib3.util.parse_url(url)
        except LocationParseError:
            self._url = urllib3.util.Url()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise UsageError(f"Give --{role} a URL that starts with http:// or https:// and names a host.")
        if ":" in (self._url.auth or ""):
            raise UsageError(
                f"The URL of --{role} holds a password, which any user of this machine could read. "
                f"Leave only the user name in it, and put the password in {self._variable('password')}."
            )
        self.name = f"{self._url.scheme}://{self._url.netloc}"
        try:
            self._credentials()
            context = ssl.create_default_context(cafile=ca_file) if self._url.scheme == "https" else None
        except ServerError as error:
            raise UsageError(str(error)) from None
        except OSError as error:
            raise UsageError(f"Cannot read certificates from {ca_file}: {error}.") from None
        timeout = urllib3.Timeout(connect=CONNECT_SECONDS, read=read_seconds)
        self._pool = urllib3.PoolManager(timeout=timeout, ssl_context=context)

    def post(self, path: str, body: str, content_type: str) -> bytes:
        """`path` follows the URL's own. A redirection is not followed, as it would turn a POST into a GET."""
        own = self._url.path or ""
        if path and not own.endswith(path):
            own = own.rstrip("/") + path
        url = self._url._replace(auth=None, path=own).url
        try:
            authorization, secrets = self._credentials()
            headers = {"Content-Type": content_type, "Accept-Encoding": "gzip", "User-Agent": "evostream"}
            reply = self._pool.urlopen(
                "POST",
                url,
                body=body.encode(),
                headers=headers | authorization,
                retries=RETRY,
                redirect=False,
            )
        except HTTPError as error:
            self.failures += 1
            raise ServerError(f"Cannot reach {self.name}: {_cause(error)}") from None
        self.failures += len(reply.retries.history if reply.retries else ())
        if 200 <= reply.status < 300:
            return reply.data
        self.failures += 1
        text = " ".join(reply.data[: 10 * QUOTED_REPLY].decode(errors="replace").split())
        secrets += [self._url.query or "", (self._url.path or "").strip("/")]
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "...")
        message = f"{self.name} answered {reply.status}: {visible(text[:QUOTED_REPLY]) or 'no text'}"
        if reply.status in (401, 403):
            message += (
                f" (check {self._variable('token')}, or the user name and {self._variable('password')})"
            )
        elif reply.status == 404 or reply.status < 400:
            message += f" (check the URL of --{self._role})"
        raise ServerError(message, reply.status)

    def _variable(self, kind: str) -> str:
        return f"EVOSTREAM_{self._role}_{kind}".upper()

    def _secret(self, kind: str) -> str:
        if (file := self._files[kind]) is None:
            return os.environ.get(self._variable(kind), "").strip("\r\n")
        try:
            return Path(file).read_text("utf-8-sig").strip("\r\n")
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "it is not UTF-8 text")
            raise ServerError(f"Cannot read the {kind} for --{self._role} from {file}: {cause}.") from None

    def _credentials(self) -> tuple[dict[str, str], list[str]]:
        """The header, and the texts that must not be shown."""
        token, password, user = self._secret("token").strip(), self._secret("password"), self._url.auth
        if token:
            if not (token.isascii() and token.isprintable()):
                raise ServerError(f"The token for --{self._role} must be one line of ASCII.")
            return {"Authorization": f"Bearer {token}"}, [token]
        if bool(password) != bool(user):
            raise ServerError(
                f"For --{self._role}, give both a user name in the URL, as in https://name@host, and a "
                f"password in {self._variable('password')} or a password_file."
            )
        basic = base64.b64encode(f"{unquote(user or '')}:{password}".encode()).decode()
        return ({"Authorization": f"Basic {basic}"}, [password, basic]) if user else ({}, [])


def _cause(error: BaseException) -> str:
    """The first cause, since urllib3's own messages hold the whole URL."""
    while inner := error.__cause__ or next((a for a in error.args if isinstance(a, BaseException)), None):
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}). Name its authority in ca_file."
    return f"{getattr(error, 'strerror', None) or type(error).__name__}."
