"""A batch as a Kafka record. Its commits go in a header, which an earlier release passes over."""

import msgspec

from schemas.errors import Unreadable
from schemas.messages import BatchMessage, Commits, Record, header
from schemas.single_object import BATCH_MESSAGE

_COMMITS_HEADER = "restock.commits"
_decode_commits = msgspec.json.Decoder(list[Commits]).decode


def batch_headers(batch: BatchMessage) -> dict[str, str | bytes | None] | None:
    commits = [group.commits or {} for group in batch.groups]
    return {_COMMITS_HEADER: msgspec.json.encode(commits)} if any(commits) else None


def read_batch(record: Record) -> BatchMessage:
    """Raises Unreadable."""
    batch = BATCH_MESSAGE.decode(record.value() or b"")
    if given := header(record, _COMMITS_HEADER):
        try:
            for group, commits in zip(batch.groups, _decode_commits(given), strict=True):
                group.commits = commits or msgspec.UNSET
        except ValueError as error:
            raise Unreadable(f"a damaged {_COMMITS_HEADER} header: {error}") from None
    return batch
