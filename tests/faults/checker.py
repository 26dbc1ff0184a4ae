"""Judges a replica with plain SQL. Triggers on its table see every write, so no step back can pass unseen."""

import psycopg

from schemas.single_object import DEAD_LETTER

TRIGGERS = """
CREATE TABLE went_back (id text);
CREATE TABLE removal (id text, born integer, at timestamptz DEFAULT clock_timestamp());
CREATE INDEX ON removal (id);

CREATE FUNCTION note_older() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN INSERT INTO went_back VALUES (new.id); RETURN NULL; END $$;
CREATE TRIGGER older AFTER UPDATE ON restock_objects FOR EACH ROW
WHEN (new.type = 'item' AND (new.document->>'serial')::int < (old.document->>'serial')::int)
EXECUTE FUNCTION note_older();

CREATE FUNCTION note_removal() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN INSERT INTO removal VALUES (old.id, (old.document->>'born')::int); RETURN NULL; END $$;
CREATE TRIGGER removed AFTER DELETE ON restock_objects FOR EACH ROW EXECUTE FUNCTION note_removal();

CREATE FUNCTION note_return() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$ BEGIN
    INSERT INTO went_back SELECT id FROM removal WHERE id = new.id AND born >= (new.document->>'born')::int;
    RETURN NULL;
END $$;
CREATE TRIGGER returned AFTER INSERT ON restock_objects FOR EACH ROW
WHEN (new.type = 'item') EXECUTE FUNCTION note_return();

CREATE TABLE repair (reason text);
CREATE FUNCTION note_repair() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN INSERT INTO repair VALUES (new.reason); RETURN NULL; END $$;
CREATE TRIGGER scanned AFTER INSERT ON restock_scans FOR EACH ROW EXECUTE FUNCTION note_repair();
-- A barrier has waiting objects loaded again, and shelves are refreshed whenever a row reaches many.
CREATE FUNCTION note_refresh() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO repair SELECT 'refresh'
    WHERE NOT EXISTS (SELECT FROM restock_waiting w WHERE w.type = new.type AND w.id = new.id);
    RETURN NULL;
END $$;
CREATE TRIGGER refreshed AFTER INSERT ON restock_refreshes FOR EACH ROW
WHEN (new.type = 'item') EXECUTE FUNCTION note_refresh();
"""
IN_SOURCE = "SELECT id::text, version, id, version, serial, born FROM item"
IN_STORE = (
    "SELECT o.id, o.version, d.id, d.version, d.serial, d.born"
    " FROM restock_objects o, jsonb_to_record(document) AS d (id int, version int, serial int, born int)"
    " WHERE o.type = 'item'"
)
DIGEST = "SELECT count(*), sum(hashtextextended(one::text, 0)) FROM ({}) one"


def execute(url, script, parameters=None):
    with psycopg.connect(url, connect_timeout=5) as connection:
        cursor = connection.execute(script, parameters)
        return cursor.fetchall() if cursor.description else []


def different(source_url, store_url):
    # Fetching a million rows would take the processor from the workers.
    if execute(source_url, DIGEST.format(IN_SOURCE)) == execute(store_url, DIGEST.format(IN_STORE)):
        return set()
    return {row[0] for row in set(execute(source_url, IN_SOURCE)) ^ set(execute(store_url, IN_STORE))}


def items(source_url):
    return dict(execute(source_url, "SELECT id::text, to_jsonb(item) FROM item"))


def unequal(true, held):
    return [id_ for id_ in true.keys() | held.keys() if true.get(id_) != held.get(id_)]


def stale_among(source_url, store_url, keys):
    """Of these keys, those that differ: {key: the store's row, or None}."""
    keys = "{" + ",".join(map(str, keys)) + "}"
    true = execute(source_url, IN_SOURCE + " WHERE id = ANY(%s::int[])", [keys])
    held = execute(store_url, IN_STORE + " AND o.id = ANY(%s::text[])", [keys])
    rows = {row[0]: row for row in held}
    return {int(row[0]): rows.get(row[0]) for row in set(true) ^ set(held)}


def take_repairs(store_url):
    """The reason for each scan, and "refresh" for each object, that was ordered since the last call."""
    return [reason for (reason,) in execute(store_url, "DELETE FROM repair RETURNING reason")]


def gone_back(source_url, store_url):
    """Objects that got an older state, came back after their removal, or were removed before the source's delete."""
    died = {(id_, born): at for id_, born, at in execute(source_url, "SELECT id::text, born, at FROM death")}
    removals = execute(store_url, "SELECT id, born, at FROM removal")
    too_soon = {id_ for id_, born, at in removals if (id_, born) not in died or at < died[id_, born]}
    return too_soon | {id_ for (id_,) in execute(store_url, "SELECT id FROM went_back")}


def dead_letters(system):
    """Every letter that was opened, also those that have closed since."""
    letters = [DEAD_LETTER.decode(record.value()) for record in system.records("dead-letters") if record.value()]
    return list({letter.letter_id: letter for letter in letters}.values())
