"""Cache messages in every format that producers send, decoded to one."""

from schemas.formats.avro_framings import framed_value
from schemas.formats.debezium_routes import Router
from schemas.formats.decoder import CacheDecoder, Decoded
from schemas.formats.known import KnownChild, KnownType

__all__ = ["CacheDecoder", "Decoded", "KnownChild", "KnownType", "Router", "framed_value"]
