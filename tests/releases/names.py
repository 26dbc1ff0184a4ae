"""Public names as lines of text, one fact each. The same functions describe a release and today's code."""

import json
import re
import subprocess
import sys
from pathlib import Path

import sqlalchemy

from tests.support.harness import Replica

_REQUIRES = " requires:"
_SAMPLE_TYPES = {"t": {"table": "t", "children": {"c": {"table": "c", "on": "t"}}}}


def recorded(path, kind=""):
    lines = [line for line in path.read_text().splitlines() if line.startswith(kind)]
    assert lines, f"{path} has no line that starts with {kind!r}"
    return lines


def without_implied(facts):
    """That a field is a number says that it exists."""
    facts = list(facts)
    implied = {fact.partition(" is ")[0] for fact in facts if " is " in fact}
    return [fact for fact in facts if fact not in implied]


def broken(released, today):
    """The released facts that no longer hold. Anything may be added, except to what a caller must give."""
    today = set(today)
    required = {name: set(what.split()) for name, found, what in (one.partition(_REQUIRES) for one in today) if found}

    def holds(fact):
        name, found, what = fact.partition(_REQUIRES)
        return name in required and required[name] <= set(what.split()) if found else fact in today

    return [fact for fact in released if not holds(fact)]


def settings(folder, replica_class=Replica):
    shown = replica_class(folder, "sample", {"types": _SAMPLE_TYPES}).json("config", "show")
    for key, setting in shown.items():
        yield f"setting {key}"
        if setting["source"] == "default":
            yield f"setting {key} defaults to {json.dumps(setting['value'])}"
        if setting["live"]:
            yield f"setting {key} is live"


def commands(help_of, *words):
    """`help_of(words)` is what `restock WORDS --help` prints."""
    text, name = help_of(words), " ".join(["command restock", *words])
    sections = dict(re.findall(r"(?m)^(\w+):\n((?:  .*\n?)+)", text))
    arguments, options = (re.split(r"(?m)^  (?=\S)", sections.get(one, ""))[1:] for one in ("Arguments", "Options"))
    required = [f"argument-{number}" for number, entry in enumerate(arguments, 1) if "required]" in entry]
    required += [entry.split()[0] for entry in options if "required]" in entry]
    yield " ".join([f"{name}{_REQUIRES}", *required])
    yield from (f"{name} takes argument {number}" for number in range(1, len(arguments) + 1))
    for entry in options:
        flags, value = re.match(r"((?:-[\w-]+(?:, | / )?)+)(?: (\S+))?", entry).groups()
        for flag in re.findall(r"-[\w-]+", flags):
            yield f"{name} {flag}{' VALUE' if value else ''}"
            if value and "|" in value:
                yield from (f"{name} {flag} {choice}" for choice in value.strip("<>[]").split("|"))
    for word in re.findall(r"(?m)^  (\S+)", sections.get("Commands", "")):
        yield from commands(help_of, *words, word)


def client(root):
    """In a process of its own, because two versions of a package cannot share one."""
    script = Path(__file__).with_name("client_names.py")
    return subprocess.check_output([sys.executable, "-P", script, root / "client" / "src"], text=True).splitlines()


def causes(root):
    table = re.search(r"(?s)\| Symptom \| Causes \|.*?\n\n", (root / "docs" / "runbook.md").read_text())[0]
    return [f"cause {cause}" for cause in re.findall(r"`(\w+)`", table)]


def columns(store):
    inspector = sqlalchemy.inspect(store.engine)
    for table in ["restock_objects", *sorted(inspector.get_view_names())]:
        with store.engine.connect() as connection:
            visible = connection.exec_driver_sql(f"SELECT * FROM {table} LIMIT 0").keys()
        # MariaDB's indexes are on invisible columns, which no query shows.
        for column in [one for one in inspector.get_columns(table) if one["name"] in visible]:
            name, kind = f"column {table}.{column['name']}", column["type"]
            yield name
            # SQLite declares no type for an expression.
            if not isinstance(kind, sqlalchemy.types.NullType):
                yield f"{name} is {type(kind).__name__}{' WITH TIME ZONE' if getattr(kind, 'timezone', False) else ''}"
