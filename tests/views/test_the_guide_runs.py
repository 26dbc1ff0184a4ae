"""docs/guide.md, run as it is written, on a port of the test's own."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.harness import ROOT, environment
from tests.servers import free_port


@pytest.mark.skipif(not (shutil.which("psql") and shutil.which("curl")), reason="The guide needs psql and curl")
def test_the_guides_commands_print_what_it_shows(postgres_url, tmp_path):
    guide, port = (ROOT / "docs" / "guide.md").read_text(), str(free_port())
    script = "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)).replace("localhost:6066", f"localhost:{port}")
    restock = tmp_path / "restock"
    restock.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m pipeline "$@"\n')
    restock.chmod(0o755)
    settings = {"SHOP": postgres_url, "RESTOCK_HTTP__PORT": port, "no_proxy": "localhost"}
    env = environment(settings | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"})

    with subprocess.Popen(
        ["sh", "-ec", script], cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as shell:
        try:
            printed = shell.communicate(timeout=180)[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)

    assert shell.returncode == 0, printed + (tmp_path / "restock.log").read_text()
    shown = re.findall(r"```json\n(.*?)```", guide, re.DOTALL)
    assert len(shown) == 2
    for answers in shown:
        assert re.sub(r"\n *", "", answers) in printed
