"""Programs from conda-forge, fetched once."""

import shutil

from tests.support.servers.cache import fetched
from tests.support.servers.process import find_program


def conda_prefix(package, version):
    def create(prefix, run):
        micromamba = find_program("micromamba", f"install it, so that the tests can fetch {package}")
        # A root of its own keeps these downloads apart from the user's.
        root = prefix.with_name(f"{prefix.name}.downloads")
        shutil.rmtree(root, ignore_errors=True)
        private = ["env", f"CONDA_PKGS_DIRS={root}/pkgs", f"MAMBA_ROOT_PREFIX={root}"]
        channel = ["--override-channels", "--channel=conda-forge"]
        run([*private, micromamba, "create", "--yes", f"--prefix={prefix}", *channel, f"{package}={version}"])
        shutil.rmtree(root)

    return fetched(f"{package}-{version}", create, "let micromamba reach conda-forge")
