"""Runs the command in a fork of a process that has imported it already, which saves most of a second each time."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from everwas.cli import main

_FORKS = multiprocessing.get_context("forkserver")
# Each fork runs the script that started the tests again, and that imports pytest.
_FORKS.set_forkserver_preload([__name__, "pytest"])


def _be_the_command(arguments, environment, paths):
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    for number, path in enumerate(paths):
        os.dup2(os.open(path, os.O_RDWR), number)
    sys.stdin, sys.argv = os.fdopen(0), ["everwas", *arguments]
    main()


def run_forked(arguments, input, env):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        for path, text in zip(paths, [input, "", ""], strict=True):
            path.write_text(text)
        process = _FORKS.Process(target=_be_the_command, args=(arguments, env, paths))
        process.start()
        process.join()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in paths[1:]))
