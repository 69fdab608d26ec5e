"""Access control: a bearer token, or else the loopback interface."""

from functools import lru_cache
from hmac import compare_digest
from ipaddress import ip_address

from fastapi import HTTPException, Request

from manyfit.errors import InputError

TOKEN_VARIABLE = "MANYFIT_SERVE_TOKEN"


def check_listen_address(host: str, token: str | None) -> None:
    """Raise `InputError` if other machines could reach `host` and there is no `token`."""
    if not (token or _is_loopback(host)):
        raise InputError(
            f'--host "{host}" is not a loopback address, so it requires a token: set '
            f"{TOKEN_VARIABLE} to a long random string, which clients send as a bearer token"
        )


def authorize_request(request: Request, token: str | None) -> None:
    """Raise `HTTPException` unless `request` has `token` or, without one, a loopback Host."""
    if token:
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        is_match = compare_digest(credentials.strip().encode("latin-1"), token.encode())
        if not (is_match and scheme.lower() == "bearer"):
            detail = 'Authorization: expected "Bearer" and the token of this server'
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
    # A web page can reach loopback under its own host name (DNS rebinding).
    elif not _is_loopback_authority(request.headers.get("host", "localhost")):
        raise HTTPException(403, f"Host: a name other than localhost requires {TOKEN_VARIABLE}")


@lru_cache(maxsize=8)
def _is_loopback_authority(authority: str) -> bool:
    is_ipv6 = authority.startswith("[")
    return _is_loopback(authority[1:].partition("]")[0] if is_ipv6 else authority.partition(":")[0])


def _is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
