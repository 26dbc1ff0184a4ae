"""Decoding for the batcher: records become changes, or dead letters."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from agents.rules.letters import fit, record_letter
from agents.settings import AgentSettings
from db.source import Source
from db.source.logged_tables import read_logged_tables
from schemas.clock import now_ms
from schemas.errors import Outage, Refused, Unreadable
from schemas.formats import CacheDecoder, KnownChild, KnownType, Router, framed_value
from schemas.groups import as_groups
from schemas.limits import shorten
from schemas.messages import DeadLetter, Group, Origin, Record
from schemas.single_object import DEAD_LETTER
from schemas.tables import NamedTable, SourceTables
from topics.catalogue import Catalogue
from topics.consumer import Partition
from topics.dead_letters import letter_record
from topics.producer import Outgoing, RecordProducer, RecordTooLarge

log = structlog.get_logger()

_BYTES_IN_A_SMALL_LETTER = 512


@dataclass
class RecordDecoder:
    formats: CacheDecoder
    names: Catalogue

    def decode_singles(self, records: Sequence[Record]) -> list[Group] | None:
        """None unless each record is one good change. It takes about a microsecond for each, and never blocks."""
        return self.formats.decode_singles(records)

    def decode(
        self, partition: Partition, topic_id: str, records: Sequence[Record]
    ) -> tuple[list[Group], list[Outgoing]]:
        """The changes, and the records that open, rewrite or close dead letters. May block, and raise Outage."""
        decoded = self.formats.decode_all(records)
        groups, rejected, letters = as_groups(decoded.messages, decoded.offsets), decoded.rejected, []
        for record, reason in rejected:
            origin, value = Origin(*partition, record.offset()), framed_value(record) or b""
            try:
                replayed = DEAD_LETTER.decode(value)
            except Unreadable:
                letters.append(self._open(record_letter(topic_id, origin, record.key(), value, reason, now_ms())))
            else:
                changes, letter = self._read_again(replayed, origin.offset)
                groups += changes
                letters.append(letter)
        if rejected and (opened := sum(letter.value is not None for letter in letters)):
            record, reason = rejected[0]
            log.warning(
                "Unreadable records", count=opened, first=str(Origin(*partition, record.offset())), reason=reason
            )
        return groups, letters

    def _read_again(self, letter: DeadLetter, offset: int) -> tuple[list[Group], Outgoing]:
        """A replayed letter's changes and the record that closes it, or no changes and the letter rewritten."""
        try:
            messages = self.formats.decode(letter.record_key, letter.record_value or b"")
        except Unreadable as error:
            again = replace(letter, reason=shorten(str(error)), attempts=letter.attempts + 1, failed_at=now_ms())
            return [], self._open(again)
        # A replay is out of order by nature, and its transaction is long over: one load is all it needs.
        groups = as_groups([replace(one, committed=True) for one in messages], [offset] * len(messages))
        return groups, letter_record(self.names, letter.letter_id, None)

    def _open(self, letter: DeadLetter) -> Outgoing:
        return letter_record(self.names, letter.letter_id, letter)


async def send_letters(producer: RecordProducer, letters: list[Outgoing]) -> None:
    """Returns once the topic has every letter, cut down if it would not take one whole."""
    try:
        await producer.confirmed(letters)
    except RecordTooLarge:
        for record in letters:
            try:
                await producer.confirmed([record])
            except RecordTooLarge:
                letter = await asyncio.to_thread(DEAD_LETTER.decode, record.value or b"")
                small = DEAD_LETTER.encode(fit(letter, _BYTES_IN_A_SMALL_LETTER))
                await producer.confirmed([record._replace(value=small)])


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


def cache_decoder(settings: AgentSettings, source: Callable[[], Source]) -> CacheDecoder:
    """`source` is called only when a Debezium event comes, and only if source.url is set."""

    def read_catalogue(named: Collection[NamedTable]) -> SourceTables:
        try:
            return read_logged_tables(source().database, named)
        except Refused as mistake:
            # A worker that only batches has not checked the URL at its start.
            raise Outage("source", str(mistake)) from None

    lookup = None
    if settings.kafka.schema_registry_url is not None:
        # The registry's client is slow to import, and few need it.
        from topics.registry import schema_lookup

        lookup = schema_lookup(settings.kafka.schema_registry_url)
    types = known_types(settings)
    router = Router(types, None if settings.source.url is None else read_catalogue)
    return CacheDecoder(types, lookup, settings.kafka.schema_dir, router)
