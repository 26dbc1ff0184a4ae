"""A class name has one meaning in the source."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = ("pipeline", "agents", "topics", "db", "schemas", "client/src")


def test_no_class_name_is_defined_twice():
    places = defaultdict(list)
    for source in SOURCES:
        paths = sorted((ROOT / source).rglob("*.py"))
        assert paths, source
        for path in paths:
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ClassDef):
                    places[node.name].append(f"{path.relative_to(ROOT)}:{node.lineno}")
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
