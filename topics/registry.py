"""Writers' schemas from a Confluent-compatible schema registry."""

import time
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from uuid import UUID

# Slow to import, so import this module only where a registry is set.
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from pydantic import SecretStr

from schemas.errors import Outage, Refused, Unreadable

TIMEOUT_SECONDS = 5
SCHEMA_NOT_FOUND = 40403
# A registry that works, and fails for one schema for so long, will not get better by itself.
GIVE_UP_SECONDS = 60
# A registry that works says that it has no such schema.
_PROBE_ID = 2**31 - 1
# These refuse the request itself, so asking again is of no use.
_BAD_REQUEST = (400, 404, 405, 410, 422)


class _Failure(NamedTuple):
    trouble: str
    status: int | None = None
    not_found: bool = False


def schema_lookup(url: SecretStr, clock: Callable[[], float] = time.monotonic) -> Callable[[int | UUID], str]:
    """A function from a schema's id to its text. It blocks, and raises Unreadable or Outage."""
    address, credentials = _split(url)
    # An outage is retried by whoever paused for it, not inside the client.
    config: dict[str, object] = {"url": address, "timeout": TIMEOUT_SECONDS, "max.retries": 0}
    if credentials:
        config["basic.auth.user.info"] = credentials
    return _Registry(SchemaRegistryClient(config), address, clock).lookup


class _Registry:
    def __init__(self, client: SchemaRegistryClient, address: str, clock: Callable[[], float]) -> None:
        self._client = client
        self._address = address
        self._clock = clock
        self._failing_since: dict[int | UUID, float] = {}

    def lookup(self, schema_id: int | UUID) -> str:
        """A failure is the record's only if the registry answers for another schema. Otherwise it is an outage."""
        answer, works = self._ask(schema_id), False
        if isinstance(answer, _Failure) and not answer.not_found and (works := self._works()):
            # It may have recovered between the two requests.
            answer = self._ask(schema_id)
        if isinstance(answer, str):
            self._failing_since.pop(schema_id, None)
            return answer
        registry = f"the schema registry at {self._address}"
        if answer.not_found:
            raise Unreadable(f"{registry} has no schema {schema_id}; check that the producer uses the same registry")
        if not works:
            self._failing_since.clear()
        elif answer.status in _BAD_REQUEST or self._has_failed_for_long(schema_id):
            raise Unreadable(
                f"{registry} works, but for schema {schema_id} it {answer.trouble}; "
                "check that the producer uses the same registry, and that Restock's user may read the schema"
            )
        raise Outage("registry", f"{registry} {answer.trouble}; check it and kafka.schema_registry_url")

    def _works(self) -> bool:
        answer = self._ask(_PROBE_ID)
        return isinstance(answer, str) or answer.not_found

    def _has_failed_for_long(self, schema_id: int | UUID) -> bool:
        now = self._clock()
        return now - self._failing_since.setdefault(schema_id, now) >= GIVE_UP_SECONDS

    def _ask(self, schema_id: int | UUID) -> str | _Failure:
        try:
            if isinstance(schema_id, UUID):
                return self._client.get_schema_by_guid(str(schema_id)).schema_str or ""
            return self._client.get_schema(schema_id).schema_str or ""
        except SchemaRegistryError as error:
            status = error.http_status_code
            trouble = "refused the user or password" if status in (401, 403) else f"answered HTTP {status}"
            # Any other 404 may come from a wrong address, which must not turn good records into dead letters.
            return _Failure(trouble, status, error.error_code == SCHEMA_NOT_FOUND)
        # The client passes on its HTTP library's errors, and whatever a reply of another form causes.
        except Exception as error:
            return _Failure(f"gave no usable answer ({type(error).__name__}: {error})")


def _split(url: SecretStr) -> tuple[str, str | None]:
    """Take the credentials out, because the HTTP library logs the addresses that it asks."""
    try:
        parts = urlsplit(url.get_secret_value())
        # An unescaped / ? or # in a password would leave the rest of it in the address.
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        usable = usable and "@" not in parts.path and not parts.query and not parts.fragment
    except ValueError:
        usable = False
    if not usable:
        raise Refused(
            "kafka.schema_registry_url must look like https://user:password@host:8081, "
            "with any / ? # in the password percent-encoded"
        )
    address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    if parts.username is None:
        return address, None
    return address, f"{unquote(parts.username)}:{unquote(parts.password or '')}"
