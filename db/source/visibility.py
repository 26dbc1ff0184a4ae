"""Whether snapshots of the source include commits that its log has shown. What is visible once stays so."""

from collections.abc import Collection

from sqlalchemy import Connection, text

from db.database import Database
from schemas.commits import MARGIN_MS, Commit, Visibility, transaction_of
from schemas.errors import BadData, Conflict, Outage

# age() counts back from the next id in 32-bit arithmetic, which gives each id its epoch, and is not positive for an
# id that is yet to be given out. A standby's snapshot lists no transactions, so ids from xmin on are asked singly.
_POSTGRESQL = text("""
WITH snapshot AS (
    SELECT s, txid_snapshot_xmin(s) AS low,
        txid_snapshot_xmax(s) + age(CAST(CAST(greatest(txid_snapshot_xmax(s) % 4294967296, 3) AS text) AS xid)) AS next
    FROM txid_current_snapshot() s),
asked AS (
    SELECT id, s, low, next, next - age(CAST(CAST(id AS text) AS xid)) AS whole
    FROM snapshot, unnest(CAST(:ids AS int8[])) id)
SELECT pg_is_in_recovery(), current_setting('synchronous_standby_names') <> '',
    ARRAY(SELECT id FROM asked WHERE whole >= next),
    ARRAY(SELECT id FROM asked WHERE CASE
        WHEN whole < low OR whole >= next THEN false
        ELSE NOT txid_visible_in_snapshot(whole, s) OR txid_status(whole) = 'in progress' END)""")
# MySQL 8.0.26 renamed "master" to "source". Without the plugin there are no such variables.
_MYSQL = text("""
SHOW GLOBAL VARIABLES WHERE Variable_name IN (
    'rpl_semi_sync_master_enabled', 'rpl_semi_sync_master_timeout',
    'rpl_semi_sync_source_enabled', 'rpl_semi_sync_source_timeout')""")


def read_visibility(database: Database, commits: Collection[Commit]) -> Visibility:
    """Call it before the load that it is to speak for. Blocks, and raises only Outage."""
    if database.dialect == "sqlite":
        return Visibility(unknown=frozenset(commits), unknown_for_ms=MARGIN_MS)
    try:
        with database.connect() as connection:
            return (_postgresql if database.dialect == "postgresql" else _mysql)(connection, commits)
    except (BadData, Conflict) as error:
        raise Outage("source", f"{database}: it does not say which transactions are visible: {error}") from error


def _postgresql(connection: Connection, commits: Collection[Commit]) -> Visibility:
    by_id = {transaction_of(commit): commit for commit in commits}
    ids = ",".join(str(one) for one in by_id if one is not None)
    standby, synchronous, future, running = connection.execute(_POSTGRESQL, {"ids": f"{{{ids}}}"}).one()
    pending = {by_id[one] for one in running}
    unknown = {commit for commit in commits if transaction_of(commit) is None} if None in by_id else set()
    # A standby has yet to replay such a transaction. To a primary it is another server's.
    (pending if standby else unknown).update(by_id[one] for one in future)
    return Visibility(frozenset(pending), frozenset(unknown), None if standby or synchronous else MARGIN_MS)


def _mysql(connection: Connection, commits: Collection[Commit]) -> Visibility:
    """A semi-synchronous commit waits for a replica until a time-out, and is visible after that."""
    settings = {name.rpartition("_")[2]: value for name, value in connection.execute(_MYSQL)}
    waits_ms = int(settings["timeout"]) if settings.get("enabled") == "ON" else 0
    return Visibility(unknown=frozenset(commits), unknown_for_ms=waits_ms + MARGIN_MS)
