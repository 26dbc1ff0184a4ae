"""A document of three levels with a link table, the application that writes its rows, and what it should be."""

from tests.faults import checker

SHELVES, BOXES, MAKERS, TAGS, COUNTRIES = 3000, 4000, 600, 300, 60
# Country 0 has half of the makers, and so reaches more shelves than one window resolves.
TABLES = f"""
CREATE TABLE country (id integer PRIMARY KEY, serial integer NOT NULL DEFAULT 0);
CREATE TABLE maker (id integer PRIMARY KEY, serial integer NOT NULL DEFAULT 0, country_id integer REFERENCES country);
CREATE TABLE shelf (id integer PRIMARY KEY, serial integer NOT NULL DEFAULT 0);
CREATE TABLE box (id integer PRIMARY KEY, shelf_id integer REFERENCES shelf, maker_id integer REFERENCES maker);
CREATE TABLE tag (id integer PRIMARY KEY, serial integer NOT NULL DEFAULT 0);
CREATE TABLE shelf_tag (shelf_id int REFERENCES shelf, tag_id int REFERENCES tag, PRIMARY KEY (shelf_id, tag_id));
CREATE INDEX ON maker (country_id); CREATE INDEX ON box (shelf_id); CREATE INDEX ON box (maker_id);
CREATE INDEX ON shelf_tag (tag_id);
INSERT INTO country SELECT generate_series(0, {COUNTRIES - 1});
INSERT INTO maker SELECT n, 0, n % 2 * n % {COUNTRIES} FROM generate_series(0, {MAKERS - 1}) n;
INSERT INTO shelf SELECT generate_series(0, {SHELVES - 1});
INSERT INTO box SELECT n, n % {SHELVES}, n * 7 % {MAKERS} FROM generate_series(0, {BOXES - 1}) n;
INSERT INTO tag SELECT generate_series(0, {TAGS - 1});
INSERT INTO shelf_tag SELECT n, n % {TAGS} FROM generate_series(0, {SHELVES - 1}) n;
ANALYZE
"""
TYPE = {
    "table": "shelf",
    "embed": {
        "boxes": {"table": "box", "embed": {"maker": {"table": "maker", "embed": {"country": {"table": "country"}}}}},
        "tags": {"table": "tag", "through": "shelf_tag"},
    },
}
IN_SOURCE = """
SELECT s.id::text, to_jsonb(s) || jsonb_build_object(
    'boxes', (
        SELECT coalesce(jsonb_agg(to_jsonb(b) || jsonb_build_object('maker', (
            SELECT to_jsonb(m)
                || jsonb_build_object('country', (SELECT to_jsonb(c) FROM country c WHERE c.id = m.country_id))
            FROM maker m WHERE m.id = b.maker_id
        )) ORDER BY b.id), '[]') FROM box b WHERE b.shelf_id = s.id
    ),
    'tags', (
        SELECT coalesce(jsonb_agg(to_jsonb(t) ORDER BY t.id), '[]')
        FROM tag t JOIN shelf_tag l ON l.tag_id = t.id WHERE l.shelf_id = s.id
    )
) FROM shelf s
"""
IN_STORE = "SELECT id, document FROM restock_objects WHERE type = 'shelf'"
# Of the transactions. It refreshes many shelves, and so could hide a lost change if it came often.
WIDE_SHARE = 0.01


def in_source(source_url):
    return dict(checker.execute(source_url, IN_SOURCE))


def in_store(store_url):
    return dict(checker.execute(store_url, IN_STORE))


def change_rows(connection, chance, serial):
    """One change at some level. Returns the messages for its rows: those that may precede the commit, and the rest.

    Nothing tells that an update is early if it changes no joining column, or a delete if it is sent as a refresh.
    """
    shelf, box, maker = chance.randrange(SHELVES), chance.randrange(BOXES), chance.randrange(MAKERS)
    country = 0 if chance.random() < WIDE_SHARE else chance.randrange(1, COUNTRIES)
    table, row_id, values = chance.choice(
        [
            ("country", country, {"serial": serial}),
            ("maker", maker, {"serial": serial}),
            ("maker", maker, {"country_id": chance.choice([None, country])}),
            ("box", box, {"shelf_id": shelf}),
            ("box", box, {"maker_id": chance.choice([None, maker])}),
            ("tag", chance.randrange(TAGS), {"serial": serial}),
        ]
        if country
        else [("country", 0, {"serial": serial})]
    )
    [(column, value)] = values.items()
    [(before,)] = connection.execute(f"SELECT to_jsonb(t) FROM {table} t WHERE id = %s", [row_id])
    connection.execute(f"UPDATE {table} SET {column} = %s WHERE id = %s", [value, row_id])

    link = {"shelf_id": shelf, "tag_id": chance.choice([shelf % TAGS, chance.randrange(TAGS)])}
    unlink = "DELETE FROM shelf_tag WHERE shelf_id = %(shelf_id)s AND tag_id = %(tag_id)s"
    if not (is_unlinked := connection.execute(unlink, link).rowcount):
        connection.execute("INSERT INTO shelf_tag VALUES (%(shelf_id)s, %(tag_id)s)", link)
    updated = {"table": table, "row": before | values, "before": before}
    linked = {
        "table": "shelf_tag",
        "row": link,
        "op": "delete" if is_unlinked else chance.choice(["create", "refresh"]),
    }
    return ([linked], [updated]) if column == "serial" else ([updated, linked], [])
