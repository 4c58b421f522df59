"""What users name a file by: a path, or a URL."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast
from urllib.parse import unquote

from lazyarr import system

if TYPE_CHECKING:
    from lazyarr.io.files.urls import Url

Place: TypeAlias = "Path | Url"
StorageOptions: TypeAlias = Mapping[str, Any] | None
_Place = TypeVar("_Place", bound=Place)

_S3, _AZURE, _WEB = ("s3", "s3a"), ("az", "azure", "abfs", "abfss", "adl"), ("http", "https")
_SCHEMES = (*_S3, "gs", *_AZURE, *_WEB)
# `Path` leaves one slash of the two, which Windows turns; fsspec chains schemes by "::"; one letter is a drive.
_URL = re.compile(r"([a-z][a-z0-9+.-]+)(?::[/\\]|::.*:[/\\])", re.IGNORECASE)
_USER = re.compile(r"(?:[^/:@]+:(?!\d+/)[^@]*@)?(?:[^/]*@)?")  # a password may hold "/" and "@"
_QUERY = re.compile(r"\?(?=[^/?=]*=)")  # any other "?" is a wildcard, or a part of a name


def is_place(thing: Any) -> bool:
    return isinstance(thing, str | bytes | os.PathLike) or type(thing).__module__ == "lazyarr.io.files.urls"


def place(name: str, given: Any, storage_options: StorageOptions = None) -> Place:
    """For the public function `name`. No error shows more of a URL than its scheme."""
    if not isinstance(storage_options, Mapping | None):
        raise TypeError(f"{name}: storage_options must be a dict, not {type(storage_options).__name__}")
    if not isinstance(given, str | bytes | os.PathLike):
        return given  # type: ignore[no-any-return]
    if not (url := _URL.match(text := os.fsdecode(given))):
        return Path(text)
    scheme, rest = url[1].lower(), text[len(url[1]) :]
    if scheme == "file" and rest.startswith(":///"):
        text = unquote(rest[3:])
        return Path(text[1:] if Path(text[1:]).drive else text)
    if scheme not in _SCHEMES or rest.startswith("::"):
        known = "s3://, gs://, az://, abfs://, https://, http:// and file:///"
        raise ValueError(f"{name}: this URL ({scheme}://...) is not supported; {known} are")
    if not rest.startswith("://"):
        raise ValueError(f"{name}: give a URL ({scheme}://...) as text; a Path loses one of its slashes")
    return _url(f"{name}: this URL ({scheme}://...)", scheme, rest[3:], storage_options or {})


def writable(name: str, given: Any, storage_options: StorageOptions) -> Place:
    """`place`, for one that will be written to."""
    if not isinstance(found := place(name, given, storage_options), Path):
        found.check_writable()
    return found


def absolute(place: Place) -> Place:
    """With the home folder for "~"."""
    return place.expanduser().absolute() if isinstance(place, Path) else place


def below(folder: _Place, name: str) -> _Place:
    """For a `name` with slashes that may come from a bucket, where it could be anything."""
    for part in name.split("/") if isinstance(folder, Path) else ():
        system.check_name(part)
    return cast(_Place, folder / name)


def _url(what: str, scheme: str, rest: str, storage_options: Mapping[str, Any]) -> Url:
    from lazyarr.io.files.buckets import Bucket
    from lazyarr.io.files.urls import Url

    rest, query = (*_QUERY.split(rest, 1), "")[:2]
    user = "".join(_USER.findall(rest)[:1])
    user = "" if scheme in _AZURE and ":" not in user else user  # there it names the container
    host, *parts = rest[len(user) :].split("/")
    parts = [unquote(part) if scheme in _WEB else part for part in parts if part not in ("", ".")]
    if not re.fullmatch(r"([\w.-]+|\[[\da-fA-F:.]+\])(:\d+)?" if scheme in _WEB else r"[\w.@-]+", host):
        raise ValueError(f"{what} does not begin with the name of a {'host' if scheme in _WEB else 'bucket'}")
    if any(part == ".." or re.search(r"[\x00-\x1f\x7f/]", part) for part in parts):
        raise ValueError(f"{what} has '..' or a control character in its path")
    root = f"{scheme}://{host}"
    options = _options_for("/".join([root, *parts]), storage_options)
    if scheme in _WEB:
        return Url(Bucket(root, _for_the_web(scheme, unquote(user[:-1]), options), query), root, tuple(parts))
    if (user and (scheme not in _S3 or ":" not in user)) or (query and scheme not in _AZURE):
        raise ValueError(f"{what} has a {'user' if user else 'query'}; pass credentials as storage_options")
    if user:
        key, secret = map(unquote, user[:-1].split(":", 1))
        options |= {"access_key_id": key, "secret_access_key": secret}
    return Url(Bucket(root, options | ({"sas_key": query} if query else {})), root, tuple(parts))


def _options_for(url: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those under a key that is a URL hold for it and for all below it, over those of shorter keys."""
    options = {name: value for name, value in given.items() if "://" not in name}
    for prefix in sorted(given.keys() - options.keys(), key=len):
        options |= given[prefix] if f"{url}/".startswith(f"{prefix.rstrip('/')}/") else {}
    return options


def _for_the_web(scheme: str, user: str, options: dict[str, Any]) -> dict[str, Any]:
    """A bucket's options are left out, so that one call can read from here and write to there."""
    from base64 import b64encode

    client = {"allow_http": scheme == "http", **(options.get("client_options") or {})}
    if user:
        basic = b64encode((user if ":" in user else f"{user}:").encode()).decode()
        client["default_headers"] = {**client.get("default_headers", {}), "Authorization": f"Basic {basic}"}
    return {"client_options": client, "retry_config": options.get("retry_config")}
