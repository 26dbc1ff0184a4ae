"""A code beside the reason of each waiting change and each scan, so that no decision rests on its wording."""

from alembic import op
from sqlalchemy import Column, case, column, inspect, table

from db.store.column_types import Exact

revision = "0002"
down_revision = "0001"

# For each table, how format 1 began the reasons of a code, and the code of any other reason.
_CODES = {
    "restock_waiting": ({"types.": "paused", "the row never ": "not_shown", "version ": "not_shown"}, "failed"),
    "restock_scans": ({"second scan after: ": "second"}, ""),
}


def upgrade() -> None:
    for name, (beginnings, otherwise) in _CODES.items():
        # MySQL commits each ALTER by itself, so an interrupted upgrade may have come this far.
        if all(one["name"] != "code" for one in inspect(op.get_bind()).get_columns(name)):
            op.add_column(name, Column("code", Exact(16), nullable=False, server_default=""))
        rows = table(name, column("reason"), column("code"))
        code = case(*((rows.c.reason.startswith(text), code) for text, code in beginnings.items()), else_=otherwise)
        op.execute(rows.update().where(rows.c.reason != "").values(code=code))
