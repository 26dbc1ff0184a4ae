"""Jars from Maven Central, fetched once for each version of a pom."""

import hashlib
import shutil
from pathlib import Path

from filelock import FileLock

from tests.support.servers.cache import cache_folder
from tests.support.servers.process import find_program, run_to_end

COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


def classpath(pom):
    """The value for `java -cp` that holds the run-time dependencies of the pom at this path."""
    cache = cache_folder()
    jars = cache / hashlib.sha256(Path(pom).read_bytes()).hexdigest()[:16]
    with FileLock(cache / "maven.lock"):
        if not jars.exists():
            maven = find_program("mvn", "install Maven (apt-get install maven)")
            partial = jars.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            options = ["-DincludeScope=runtime", f"-DoutputDirectory={partial}"]
            run_to_end([maven, "--batch-mode", "--quiet", "--file", pom, COPY_DEPENDENCIES, *options])
            partial.rename(jars)
    return str(jars / "*")
