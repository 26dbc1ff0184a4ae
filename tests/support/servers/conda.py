"""Programs from conda-forge, fetched once."""

import shutil

from filelock import FileLock

from tests.support.servers.cache import cache_folder
from tests.support.servers.process import find_program, run_to_end


def conda_prefix(package, version):
    prefix = cache_folder() / f"{package}-{version}"
    with FileLock(f"{prefix}.lock"):
        if not (prefix / ".complete").exists():
            micromamba = find_program("micromamba", f"install it, so that the tests can fetch {package}")
            shutil.rmtree(prefix, ignore_errors=True)
            channel = ["--override-channels", "--channel=conda-forge"]
            run_to_end(
                [micromamba, "create", "--quiet", "--yes", f"--prefix={prefix}", *channel, f"{package}={version}"]
            )
            (prefix / ".complete").touch()
    return prefix
