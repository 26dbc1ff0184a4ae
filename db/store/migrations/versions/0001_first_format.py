"""The first store format."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Integer, inspect

from db.store.column_types import Document, Exact, Instant, LongBytes, LongText, Serial

revision = "0001"
down_revision = None


def upgrade() -> None:
    # MySQL commits each statement, so a start that died half-way must be able to go on.
    op.create_table(
        "restock_objects",
        Column("type", Exact(48), primary_key=True),
        Column("id", Exact(512), primary_key=True),
        Column("version", BigInteger),
        Column("document", Document, nullable=False),
        Column("applied_at", Instant, nullable=False),
        if_not_exists=True,
    )
    op.create_table(
        "restock_spellings",
        Column("type", Exact(48), primary_key=True),
        Column("id", Exact(512), primary_key=True),
        Column("folded", Exact(512), nullable=False),
        if_not_exists=True,
    )
    _create_index("restock_spellings_folded", "restock_spellings", ["type", "folded"])
    op.create_table(
        "restock_replica",
        Column("one", Integer, primary_key=True, autoincrement=False),
        Column("name", Exact(64), nullable=False),
        Column("store_id", Exact(64), nullable=False),
        Column("topic_id", Exact(64), nullable=False),
        Column("partitions", Integer, nullable=False),
        Column("input_topics", LongText, nullable=False),
        Column("filled", Boolean, nullable=False),
        Column("verified_at", BigInteger, nullable=False),
        Column("drift", BigInteger, nullable=False),
        if_not_exists=True,
    )
    op.create_table(
        "restock_workers",
        Column("id", Exact(128), primary_key=True),
        Column("beat", BigInteger, nullable=False),
        Column("seen_at", BigInteger, nullable=False),
        if_not_exists=True,
    )
    op.create_table(
        "restock_types",
        Column("name", Exact(48), primary_key=True),
        Column("definition", Exact(64)),
        Column("fingerprint", Exact(128)),
        Column("shape", LongText),
        if_not_exists=True,
    )
    op.create_table(
        "restock_partitions",
        Column("part", Integer, primary_key=True, autoincrement=False),
        Column("stamp", BigInteger, nullable=False),
        Column("position", BigInteger, nullable=False),
        Column("seen", LongText, nullable=False),
        if_not_exists=True,
    )
    op.create_table(
        "restock_waiting",
        Column("type", Exact(48), primary_key=True),
        Column("id", Exact(512), primary_key=True),
        Column("part", Integer, nullable=False),
        Column("op", Exact(16), nullable=False),
        Column("version", BigInteger),
        Column("committed", Boolean, nullable=False),
        Column("state", Exact(16), nullable=False),
        Column("since", BigInteger, nullable=False),
        Column("due_at", BigInteger),
        Column("batch_offset", BigInteger, nullable=False),
        Column("origin_topic", Exact(255)),
        Column("origin_partition", Integer),
        Column("origin_offset", BigInteger),
        Column("looks", Integer, nullable=False),
        Column("round", Integer, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("settle_after", BigInteger, nullable=False),
        Column("watch_until", BigInteger, nullable=False),
        Column("reason", LongText, nullable=False),
        Column("lettered", Boolean, nullable=False),
        if_not_exists=True,
    )
    _create_index("restock_waiting_due", "restock_waiting", ["part", "due_at"])
    _create_index("restock_waiting_state", "restock_waiting", ["state", "part", "since"])
    op.create_table(
        "restock_refreshes",
        Column("seq", Serial, primary_key=True),
        Column("part", Integer, nullable=False),
        Column("type", Exact(48), nullable=False),
        Column("id", Exact(512), nullable=False),
        sqlite_autoincrement=True,
        if_not_exists=True,
    )
    _create_index("restock_refreshes_part", "restock_refreshes", ["part", "seq"])
    op.create_table(
        "restock_scans",
        Column("seq", Serial, primary_key=True),
        Column("type", Exact(48), nullable=False),
        Column("reason", LongText, nullable=False),
        Column("due_at", BigInteger, nullable=False),
        Column("resume_at", LongText),
        sqlite_autoincrement=True,
        if_not_exists=True,
    )
    op.create_table(
        "restock_outbound",
        Column("seq", Serial, primary_key=True),
        Column("part", Integer, nullable=False),
        Column("queue", Exact(16), nullable=False),
        Column("record_key", LongBytes, nullable=False),
        Column("record_value", LongBytes),
        sqlite_autoincrement=True,
        if_not_exists=True,
    )
    _create_index("restock_outbound_part", "restock_outbound", ["part", "seq"])


def _create_index(name: str, table: str, columns: list[str]) -> None:
    if not inspect(op.get_bind()).has_index(table, name):
        op.create_index(name, table, columns)
