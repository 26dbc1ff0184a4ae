"""Settings of the Kafka connection and of our topics."""

from typing import Any, Self

from pydantic import DirectoryPath, Field, SecretStr, field_validator, model_validator

from schemas.section import Section

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]*$"

# The promises rest on these, so [kafka.client] may not change them.
_OUR_PROPERTIES = {
    "acks",
    "auto.offset.reset",
    "delivery.timeout.ms",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "message.timeout.ms",
    "partition.assignment.strategy",
    "partitioner",
    "request.required.acks",
    "transactional.id",
}
# librdkafka's only properties that take text and have an underscore. The others with one are pointers.
_WITH_UNDERSCORES = {"log.level": "log_level", "enabled.events": "enabled_events"}


class KafkaSettings(Section):
    bootstrap_servers: str | None = Field(None, min_length=1)
    """Brokers, as `host:port,host:port`. Unset, `restock run` starts an in-memory broker for trying things out."""
    prefix: str = Field("restock", pattern=NAME_PATTERN, max_length=100)
    """Starts the name of every topic and group."""
    partitions: int = Field(6, ge=1, le=1024)
    """Partitions of each topic that Restock creates: the most workers that a replica can keep busy."""
    replication_factor: int | None = Field(None, ge=1)
    """Copies of each topic that Restock creates. The default is 3, or the broker's if the cluster refuses that."""
    min_insync_replicas: int | None = Field(None, ge=1)
    """Copies that must hold a record before it is confirmed. The default is 2 with three copies, else the broker's."""
    retention_ms: int = Field(7 * 24 * 3_600_000, ge=-1)
    """How long the cache-message, batch and retry topics that Restock creates keep a record; -1 is for ever."""
    retention_bytes: int = Field(-1, ge=-1)
    """How much each of their partitions keeps; -1 is no limit."""
    create_topics: bool = True
    """Create missing topics. If false, `restock topics plan` lists what to ask for."""
    extra_topics: tuple[str, ...] = ()
    """More topics to read cache messages from, such as Debezium's."""
    schema_registry_url: SecretStr | None = None
    """Where to look up the schemas of records in Confluent's framing. It may hold `user:password@`."""
    schema_dir: DirectoryPath | None = None
    """A folder of .avsc files: other versions of the cache-message schema that producers write."""
    client: dict[str, SecretStr] = {}
    """Any librdkafka property: TLS, SASL, time-outs."""

    @field_validator("client", mode="before")
    @classmethod
    def _flatten_client(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        properties = {_WITH_UNDERSCORES.get(name, name): value for name, value in _dotted(table).items()}
        if properties.keys() & {"bootstrap.servers", "metadata.broker.list"}:
            raise ValueError("name the brokers in kafka.bootstrap_servers instead")
        if taken := sorted(_OUR_PROPERTIES & properties.keys()):
            raise ValueError(f"remove {', '.join(taken)}, which Restock sets itself")
        return properties

    @model_validator(mode="after")
    def _check_copies(self) -> Self:
        if self.replication_factor and (self.min_insync_replicas or 1) > self.replication_factor:
            raise ValueError("min_insync_replicas is more than replication_factor, so no record could be written")
        return self


def _dotted(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML nests `sasl.password` unless it is quoted, and a variable's name has `_` for a dot."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        name = prefix + key.replace("_", ".")
        if isinstance(value, dict):
            flat |= _dotted(value, f"{name}.")
        elif isinstance(value, bool):
            flat[name] = str(value).lower()
        else:
            flat[name] = value if isinstance(value, SecretStr) else str(value)
    return flat
