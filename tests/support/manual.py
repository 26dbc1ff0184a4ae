"""Runs the manual's shell commands as they are written, on a port of the test's own."""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

from tests.support.harness import ROOT, environment
from tests.support.servers import free_port


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_in_a_shell(script, folder, variables):
    """Returns what the script printed. Workers that it left running are killed."""
    port, restock = str(free_port()), folder / "restock"
    restock.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m pipeline "$@"\n')
    restock.chmod(0o755)
    path = f"{folder}{os.pathsep}{os.environ['PATH']}"
    env = environment(variables | {"RESTOCK_HTTP__PORT": port, "no_proxy": "localhost", "PATH": path})
    command = ["sh", "-ec", script.replace("localhost:6066", f"localhost:{port}")]

    # A file, because a worker in the background would hold a pipe open.
    output = folder / "printed.txt"
    with (
        output.open("w") as file,
        subprocess.Popen(command, cwd=folder, env=env, stdout=file, start_new_session=True) as shell,
    ):
        try:
            shell.wait(timeout=180)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)

    printed = output.read_text()
    assert shell.returncode == 0, printed + "".join(log.read_text() for log in folder.glob("restock.log"))
    return printed
