"""What the readers of cache messages need to know of the settings."""

from agents.settings import AgentSettings
from schemas.formats import CacheDecoder, KnownChild, KnownType


def known_types(settings: AgentSettings) -> dict[str, KnownType]:
    return {
        name: KnownType(
            one.table,
            one.schema_name,
            one.key,
            one.version,
            tuple(KnownChild(child.table, child.schema_name, child.on) for child in one.children.values()),
        )
        for name, one in settings.types.items()
    }


def cache_decoder(settings: AgentSettings) -> CacheDecoder:
    lookup = None
    if settings.kafka.schema_registry_url is not None:
        # The registry's client is slow to import, and few need it.
        from topics.registry import schema_lookup

        lookup = schema_lookup(settings.kafka.schema_registry_url)
    return CacheDecoder(known_types(settings), lookup, settings.kafka.schema_dir)
