"""Parses a model server's address, and tells whether it is on this machine."""

import re
import socket
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

from dreamd.config import Settings
from dreamd.errors import DreamdError

_PROBE_TIMEOUT_SECONDS = 0.3
_DEFAULT_PORTS = {"": 11434, "http": 80, "https": 443}  # by scheme, as in Ollama's own clients


class InvalidHostError(DreamdError):
    def __init__(self, host: str) -> None:
        cause = f"{remove_credentials(host)!r} is not a server's address."
        super().__init__(cause, "Write host, embed_host and OLLAMA_HOST as HOST:PORT, or as http://HOST:PORT/v1.")


def parse_host(host: str) -> SplitResult:
    """Return `host` as a URL with a scheme, a host name and a port. Like Ollama, ignore quotes around it."""
    address = host.strip().strip("\"'")
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        port = url.port or _DEFAULT_PORTS[url.scheme]
    except ValueError, KeyError:
        raise InvalidHostError(host) from None
    hostname = url.hostname or "127.0.0.1"
    if ":" in hostname:
        hostname = f"[{hostname}]"
    credentials, at_sign, _ = url.netloc.rpartition("@")
    return SplitResult(url.scheme or "http", f"{credentials}{at_sign}{hostname}:{port}", url.path.rstrip("/"), "", "")


def remove_credentials(host: str) -> str:
    return re.sub(r"[^/]*@", "", host)


def is_loopback(host: str) -> bool:
    hostname = parse_host(host).hostname or ""
    with suppress(ValueError):
        return ip_address(hostname).is_loopback or ip_address(hostname).is_unspecified
    return hostname == "localhost"


def list_remote_hosts(settings: Settings) -> list[str]:
    """Return each host that receives notes and is not on this machine, without its credentials."""
    remote_hosts = []
    for host in dict.fromkeys([settings.host, settings.embedder_host]):
        with suppress(InvalidHostError):  # it receives nothing
            if not is_loopback(host):
                remote_hosts.append(remove_credentials(host))
    return remote_hosts


def format_remote_notice(host: str) -> str:
    return f"Notes go to {host}, which is not on this machine."


def is_connection_refused(host: str) -> bool:
    """Return whether nothing listens at `host`. Any other error is left for the HTTP client to report."""
    try:
        url = parse_host(host)
        socket.create_connection((url.hostname, url.port or 0), _PROBE_TIMEOUT_SECONDS).close()
    except (OSError, ValueError, InvalidHostError) as error:
        return isinstance(error, ConnectionRefusedError)
    return False
