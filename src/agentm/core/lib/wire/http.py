"""Sending with a plain key: straight through httpcore2, the transport under both SDKs."""

import os
from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from typing import Self
from urllib.parse import quote, unquote, urlsplit

import httpcore2

from agentm import __version__
from agentm.core.abi.errors import ProviderError
from agentm.core.lib.wire.errors import UnreachableError, http_error

CONNECT_TIMEOUT = 15
_MAX_ERROR = 100_000  # bytes of an error's body that are read
_HEADERS = {
    "accept": "application/json",
    "accept-encoding": "identity",
    "content-type": "application/json",
    "user-agent": f"agentm/{__version__}",
}


class Connections:
    """The connections to one URL, for all sessions. Redirects are never followed with a key."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        host = parts.netloc if parts.netloc.isascii() else parts.netloc.encode("idna").decode()
        self._url = httpcore2.URL(quote(parts._replace(netloc=host).geturl(), "%/:?=&[]@+,;"))
        self._headers = _HEADERS | {"host": host}
        proxy = proxy_for(url)
        self._proxy = _parsed_proxy(proxy) if proxy else None
        self._tls = httpcore2.default_ssl_context() if parts.scheme == "https" else None
        # A pool looks over all its connections at each request, so each of these holds one.
        self._idle: list[httpcore2.AsyncConnectionPool] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    async def post(self, headers: Mapping[str, str], body: bytes) -> AsyncGenerator[bytes]:
        """The body of a good response, as it arrives. Raises `ProviderError`."""
        request = httpcore2.Request(
            b"POST",
            self._url,
            headers=[*{**self._headers, **headers}.items(), ("content-length", str(len(body)))],
            content=body,
            extensions={"timeout": {"connect": CONNECT_TIMEOUT}},
        )
        pool = self._idle.pop() if self._idle else self._new_pool()
        try:
            response = await pool.handle_async_request(request)
            try:
                chunks: AsyncIterable[bytes] = response.stream  # type: ignore[assignment]
                if response.status >= 300:
                    named = {
                        k.decode("latin-1").lower(): v.decode("latin-1")
                        for k, v in response.headers
                    }
                    raise http_error(response.status, named, await error_body(chunks))
                async for chunk in chunks:
                    yield chunk
            finally:
                await response.aclose()
        except (httpcore2.ConnectError, httpcore2.ConnectTimeout, httpcore2.ProxyError) as error:
            raise unreachable(self._headers["host"], error, proxied=bool(self._proxy)) from None
        except (httpcore2.NetworkError, httpcore2.RemoteProtocolError, OSError) as error:
            raise dropped(error) from None
        finally:
            self._idle.append(pool)

    def _new_pool(self) -> httpcore2.AsyncConnectionPool:
        return httpcore2.AsyncConnectionPool(self._tls, self._proxy, keepalive_expiry=60)


def proxy_for(url: str) -> str | None:
    """The proxy that the real environment names for a URL. This machine is never behind one."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    local = host in ("localhost", "::1", "0.0.0.0") or host.startswith("127.")
    if local or not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = None if proxy_bypass(parts.netloc) else proxies.get(parts.scheme) or proxies.get("all")
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


def _parsed_proxy(url: str) -> httpcore2.Proxy:
    parts = urlsplit(url)
    auth = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    return httpcore2.Proxy(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", auth)


async def error_body(chunks: AsyncIterable[bytes]) -> bytes:
    body = b""
    async for chunk in chunks:
        if len(body := body + chunk) > _MAX_ERROR:
            break
    return body


def unreachable(host: str, error: BaseException, *, proxied: bool = False) -> ProviderError:
    cause = str(error) or type(error).__name__
    message = f"cannot connect to {host}{' through the proxy' if proxied else ''}: {cause}"
    if "CERTIFICATE" in cause.upper():
        return ProviderError(f"{message}. To trust a private authority, set SSL_CERT_FILE.")
    return UnreachableError(message, retryable=True)


def dropped(error: BaseException) -> ProviderError:
    cause = str(error) or type(error).__name__
    return ProviderError(f"the connection was lost: {cause}", retryable=True)
