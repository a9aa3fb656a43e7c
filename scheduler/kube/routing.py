"""The API server's address, and the proxy on the way to it."""

import ipaddress
import os
from contextlib import suppress

from yarl import URL

from scheduler.errors import InputError


def parse_url(text: str, subject: str, default_scheme: str) -> URL:
    """Messages leave the text out, since a URL can hold a password."""
    try:
        url = URL(text if "://" in text else f"{default_scheme}://{text}")
    except ValueError:
        raise InputError(f"{subject} is not a valid URL; write it as {default_scheme}://HOST:PORT") from None
    if url.scheme not in ("http", "https"):
        raise InputError(f"{subject} has the scheme {url.scheme!r}; only http and https are supported")
    if not url.host or " " in url.host:
        raise InputError(f"{subject} has no valid host; write it as {default_scheme}://HOST:PORT")
    return url


def choose_proxy(server: URL, proxy_url: str | None) -> URL | None:
    """The kubeconfig's proxy-url, or else what Go's ProxyFromEnvironment would choose."""
    if proxy_url:
        return parse_url(proxy_url, "proxy-url", "http")
    variable = f"{server.scheme.upper()}_PROXY"
    proxy = _environment(variable)
    exempt = ["localhost", "127.0.0.0/8", "::1", *_environment("NO_PROXY").lower().split(",")]
    if not proxy or any(_covers(entry.strip(), server) for entry in exempt):
        return None
    return parse_url(proxy, f"${variable}", "http")


def _environment(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _covers(entry: str, server: URL) -> bool:
    host = server.host or ""
    if entry == "*":
        return True
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.removesuffix(f":{server.port}").strip("[]").removeprefix("*")
    if name.startswith("."):
        return host.endswith(name)
    return bool(name) and (host == name or host.endswith(f".{name}"))
