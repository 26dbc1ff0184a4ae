"""`--help` is quick because the commands import their operations only when they run."""

import subprocess
import sys
from pathlib import Path

import pytest

from pipeline import operations

SCRIPT = """
import atexit, sys
from pipeline.cli import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


@pytest.mark.parametrize("command", [[], ["publish"], ["dlq", "replay"]])
def test_help_loads_no_service(command):
    arguments, root = [sys.executable, "-c", SCRIPT, *command, "--help"], Path(__file__).parents[2]

    done = subprocess.run(arguments, cwd=root, capture_output=True, text=True, check=True)

    assert done.stdout.startswith(" ".join(["Usage: restock", *command]))
    assert not {"agents", "db", "topics", "faust", "sqlalchemy"} & set(done.stderr.split())


def test_an_operation_is_imported_on_first_use_and_a_wrong_name_is_no_attribute():
    assert operations.purge.__name__ == "pipeline.operations.purge"
    assert not hasattr(operations, "absent")
