"""A whole database as an SQL script, and back. Only dumping PostgreSQL needs a client program."""

import re
import sqlite3
import subprocess
from contextlib import closing

import psycopg
import pymysql
import sqlalchemy
from pymysql.constants import CLIENT


def dump(url):
    address = sqlalchemy.make_url(url)
    if address.drivername == "sqlite":
        with closing(sqlite3.connect(address.database)) as connection:
            return "".join(f"{statement}\n" for statement in connection.iterdump())
    if address.drivername == "postgresql":
        script = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
        # Without comments, empty lines and psql's own commands.
        return re.sub(r"(?m)^(--.*|\\.*|)\n", "", script)
    with _mariadb(address) as connection, connection.cursor() as cursor:
        script = "".join(f"{statement};\n" for statement in _mariadb_statements(cursor))
    return re.sub(r"DEFINER=\S+ ", "", script).replace(f"`{address.database}`.", "")


def load(url, script):
    address = sqlalchemy.make_url(url)
    if address.drivername == "sqlite":
        with closing(sqlite3.connect(address.database)) as connection:
            connection.executescript(f"PRAGMA journal_mode = WAL;\n{script}")
    elif address.drivername == "postgresql":
        with psycopg.connect(url) as connection:
            connection.execute(script)
    else:
        with _mariadb(address) as connection, connection.cursor() as cursor:
            cursor.execute(script)
            while cursor.nextset():
                pass


def _mariadb(address):
    login = address.translate_connect_args(username="user")
    return pymysql.connect(**login, autocommit=True, client_flag=CLIENT.MULTI_STATEMENTS)


def _mariadb_statements(cursor):
    """mariadb-dump writes for its own client, with DELIMITER lines, and with values for virtual columns."""

    def rows(query):
        cursor.execute(query)
        return cursor.fetchall()

    def literal(value):
        return f"X'{value.hex()}'" if isinstance(value, bytes) else cursor.connection.escape(value)

    tables = sorted(rows("SHOW FULL TABLES"), key=lambda table: (table[1] == "VIEW", table[0]))
    for name, kind in tables:
        yield rows(f"SHOW CREATE TABLE {name}")[0][1]
        for row in [] if kind == "VIEW" else rows(f"SELECT * FROM {name}"):
            yield f"INSERT INTO {name} VALUES ({', '.join(map(literal, row))})"
    for name, *_ in rows("SHOW TRIGGERS"):
        _, mode, statement, *_ = rows(f"SHOW CREATE TRIGGER {name}")[0]
        yield f"SET sql_mode = '{mode}'"
        yield statement
