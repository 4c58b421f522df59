"""A bucket of an object store, or a web server. obstore makes the requests, and repeats those that fail."""

from __future__ import annotations

import errno
import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from lazyarr import extras
from lazyarr.devices.locks import at_fork
from lazyarr.io.files.audit import REQUEST_EVENT
from lazyarr.redacting import HIDDEN, SECRET_NAME, redacted

Result = TypeVar("Result")

MAX_STORES = 32  # that are kept, with their connections
_VARIABLES = "AWS_", "AZURE_", "GOOGLE_"  # obstore reads these as it makes a store
_OBSTORE = "obstore", "pyo3_object_store"  # the modules of its errors
_ERRNOS = {
    "FileNotFoundError": errno.ENOENT,
    "PermissionDeniedError": errno.EACCES,
    "UnauthenticatedError": errno.EACCES,
    "PreconditionError": errno.ESTALE,
    "AlreadyExistsError": errno.ESTALE,
}

_stores: dict[str, Any] = {}
_making = threading.Lock()
_is_forked = False  # from a process that had obstore's threads


class Bucket:
    """`root` is its URL, which holds no credentials. `options` are for `obstore.store.from_url`."""

    def __init__(self, root: str, options: Mapping[str, Any], query: str = "") -> None:
        self.root, self._options, self._query = root, dict(options), query
        self.is_web = root.startswith("http")  # which is only read, and cannot be listed
        self._store: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Bucket, (self.root, self._options, self._query)

    def call(self, name: str, request: Callable[[Any], Result]) -> Result:
        """What `request` gives for obstore's store. A failure is an `OSError` with this `name`, and no credentials."""
        sys.audit(REQUEST_EVENT)
        store = self._opened()
        try:
            return request(store)
        except Exception as error:
            if not isinstance(error, FileNotFoundError) and not type(error).__module__.startswith(_OBSTORE):
                raise
            number, cause = _explained(error)
        raise OSError(number, self._without_secrets(cause), name)  # here, so that it has no context

    def _opened(self) -> Any:
        if _is_forked:  # a request would wait for ever
            raise RuntimeError(f"{self.root} cannot be reached after a fork; start processes by 'spawn'")
        if self._store is None:
            key = json.dumps([self.root, self._query, self._options, _variables()], default=_identity)
            with _making:
                self._store = _stores[key] = _stores.pop(key, None) or self._new_store()
                if len(_stores) > MAX_STORES:
                    del _stores[next(iter(_stores))]
        return self._store

    def _new_store(self) -> Any:
        stores = extras.needed("obstore.store", "remote", self.root)
        try:
            if self.is_web:
                return stores.HTTPStore.from_url(f"{self.root}?{self._query}".removesuffix("?"), **self._options)
            return stores.from_url(self.root, **self._options)
        except Exception as error:  # obstore's own, and those of its arguments
            cause = self._without_secrets(_first_paragraph(error))
        raise ValueError(f"{self.root}: obstore does not take this URL with these storage_options: {cause}")

    def _without_secrets(self, text: str) -> str:
        for secret in sorted(_secrets([self._options, _variables()]), key=len, reverse=True):
            text = text.replace(secret, HIDDEN)
        return redacted(text)


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}


def _identity(thing: Any) -> object:
    """Of an option that is no JSON. A store keeps its provider of credentials alive, so no other gets that id."""
    return id(thing) if callable(thing) else repr(thing)


def _secrets(value: Any, is_secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, each in value.items():
            yield from _secrets(each, is_secret or bool(re.search(f"{SECRET_NAME}|headers|^key$", str(name))))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _secrets(each, is_secret)
    elif is_secret and isinstance(value, str) and len(value) > 3:
        yield value


def _first_paragraph(error: Exception) -> str:
    return str(error).partition("\n\nDebug source")[0].strip()


def _explained(error: Exception) -> tuple[int, str]:
    """A server's answer may quote the request, so only its code and message are kept."""
    text, number = _first_paragraph(error), _ERRNOS.get(type(error).__name__, errno.EIO)
    tries = "".join(f", after {count} retries" for count in re.findall(r"after (\d+) retries", text)[:1])
    if status := re.search(r"status code: (\d{3})([\w ]*)", text):
        said = (match[1] for tag in ("Code", "Message") if (match := re.search(f"<{tag}>([^<\n]*)", text)))
        number = {"401": errno.EACCES, "403": errno.EACCES, "404": errno.ENOENT}.get(status[1], number)
        return number, ": ".join([f"the store answered {status[1]}{status[2]}{tries}", *said])
    if "TimedOut" in str(error):
        return errno.ETIMEDOUT, f"the request timed out{tries}"
    if "BadScheme" in str(error):
        return number, "an endpoint without TLS needs AWS_ALLOW_HTTP=true, or allow_http in client_options"
    return number, ": ".join([text.partition("\n")[0], *re.findall(r'message: "([^"]*)"', str(error))[-1:]])


def _after_a_fork() -> None:
    global _is_forked, _making
    _is_forked, _making = _is_forked or bool(_stores), threading.Lock()


at_fork(after_in_child=_after_a_fork)
