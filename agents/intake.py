"""The batcher's way in: records become messages, or dead letters."""

import asyncio
from collections.abc import Sequence

import structlog
from msgspec.structs import replace

from agents.context import Context
from agents.rules.letters import fit, record_letter
from agents.settings import AgentSettings
from schemas.clock import now_ms
from schemas.errors import Unreadable
from schemas.formats import CacheDecoder, KnownChild, KnownType
from schemas.groups import as_groups
from schemas.limits import shorten
from schemas.messages import DeadLetter, Group, Origin, Record
from schemas.single_object import DEAD_LETTER
from topics.dead_letters import letter_record
from topics.feed import Place
from topics.sender import Outgoing, TooLarge

log = structlog.get_logger()

_BYTES_IN_A_SMALL_LETTER = 512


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


class Intake:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._decoder = cache_decoder(context.settings)

    def decode(self, place: Place, topic_id: str, records: Sequence[Record]) -> tuple[list[Group], list[Outgoing]]:
        """The changes, and the records that open, rewrite or close dead letters. May block on the registry."""
        groups, rejected = self._decoder.decode_read(records)
        letters = []
        for record, reason in rejected:
            origin, value = Origin(*place, record.offset()), record.value() or b""
            try:
                replayed = DEAD_LETTER.decode(value)
            except Unreadable:
                letters.append(self._open(record_letter(topic_id, origin, record.key(), value, reason, now_ms())))
            else:
                letters.append(self._read_again(replayed, origin.offset, groups))
        if rejected and (opened := sum(letter.value is not None for letter in letters)):
            record, reason = rejected[0]
            log.warning("Unreadable records", count=opened, first=str(Origin(*place, record.offset())), reason=reason)
        return groups, letters

    async def post(self, letters: list[Outgoing]) -> None:
        """Returns once the topic has every letter, cut down if it would not take one whole."""
        if not letters:
            return
        try:
            await self._context.send(letters)
        except TooLarge:
            for letter in letters:
                await self._post_one(letter)

    async def _post_one(self, record: Outgoing) -> None:
        try:
            await self._context.send([record])
        except TooLarge:
            letter = await asyncio.to_thread(DEAD_LETTER.decode, record.value or b"")
            await self._context.send([self._open(fit(letter, _BYTES_IN_A_SMALL_LETTER))])

    def _read_again(self, letter: DeadLetter, offset: int, groups: list[Group]) -> Outgoing:
        try:
            messages = self._decoder.decode(letter.record_key, letter.record_value or b"")
        except Unreadable as error:
            return self._open(
                replace(letter, reason=shorten(str(error)), attempts=letter.attempts + 1, failed_at=now_ms())
            )
        # A replay is out of order by nature, and its transaction is long over: one look is all it needs.
        groups += as_groups([replace(one, committed=True) for one in messages], [offset] * len(messages))
        return letter_record(self._context.cluster, letter.letter_id, None)

    def _open(self, letter: DeadLetter) -> Outgoing:
        return letter_record(self._context.cluster, letter.letter_id, letter)
