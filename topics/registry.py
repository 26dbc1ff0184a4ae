"""Writers' schemas from a Confluent-compatible schema registry."""

from collections.abc import Callable
from urllib.parse import unquote, urlsplit

from pydantic import SecretStr

from schemas.errors import Outage, Refused, Unreadable

TIMEOUT_SECONDS = 5
SCHEMA_NOT_FOUND = 40403


def schema_lookup(url: SecretStr) -> Callable[[int], str]:
    """A function from a schema's id to its text. It blocks, and raises Unreadable or Outage."""
    # Slow to import, and few installations have a registry.
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.error import SchemaRegistryError

    address, credentials = _split(url)
    # An outage is retried by whoever paused for it, not inside the client.
    config: dict[str, object] = {"url": address, "timeout": TIMEOUT_SECONDS, "max.retries": 0}
    if credentials:
        config["basic.auth.user.info"] = credentials
    client = SchemaRegistryClient(config)

    def lookup(schema_id: int) -> str:
        try:
            return client.get_schema(schema_id).schema_str or ""
        except SchemaRegistryError as error:
            # Any other 404 comes from a wrong address, which must not turn good records into dead letters.
            if error.error_code == SCHEMA_NOT_FOUND:
                raise Unreadable(
                    f"the registry at {address} has no schema {schema_id}; "
                    "check that the producer uses the same registry"
                ) from None
            refused = error.http_status_code in (401, 403)
            trouble = "refused the user or password" if refused else f"answered HTTP {error.http_status_code}"
        # The client passes on its HTTP library's errors, and whatever a reply of another form causes.
        except Exception as error:
            trouble = f"gave no usable answer ({type(error).__name__}: {error})"
        raise Outage("registry", f"the schema registry at {address} {trouble}; check it and kafka.schema_registry_url")

    return lookup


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
