"""What a replica remembers in order to notice that it is wrong."""

from alembic import op
from sqlalchemy import Column, column, inspect, table

from db.store.column_types import Exact, LongText

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    # MySQL commits each statement, so an upgrade that died half-way must be able to go on.
    op.create_table(
        "restock_notes",
        Column("kind", Exact(32), primary_key=True),
        Column("name", Exact(64), primary_key=True),
        Column("value", LongText, nullable=False),
        if_not_exists=True,
    )
    if all(one["name"] != "commits" for one in inspect(op.get_bind()).get_columns("restock_waiting")):
        op.add_column("restock_waiting", Column("commits", Exact(255), nullable=False, server_default=""))
    if all(one["name"] != "mark" for one in inspect(op.get_bind()).get_columns("restock_partitions")):
        op.add_column("restock_partitions", Column("mark", Exact(64), nullable=False, server_default=""))
    if all(one["name"] != "cause" for one in inspect(op.get_bind()).get_columns("restock_scans")):
        op.add_column("restock_scans", Column("cause", Exact(16), nullable=False, server_default=""))
    scans = table("restock_scans", column("reason"), column("cause"))
    op.execute(scans.update().where(scans.c.reason.endswith("a resync was announced")).values(cause="announced"))
