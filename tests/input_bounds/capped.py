"""Run a module in a child process with limits on memory and CPU time."""

import multiprocessing
import os
import resource
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

MEMORY_BYTES, CPU_SECONDS = 2**30, 10

# Importing gatekeeper once, in a fork server, saves most of each child's run time.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload([f"gatekeeper.cli.{name}" for name in ("check", "init", "replay", "report", "verify")])


def _run_module(module, arguments, directory, output_paths):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    for descriptor, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(directory)
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__")


def run_with_limits(module, *arguments, directory):
    """Run `module` as `python -m` would, in `directory`, and assert that it neither crashes nor is killed."""
    with tempfile.TemporaryDirectory() as output_directory:
        output_paths = [Path(output_directory, name) for name in ("stdout", "stderr")]
        process = CONTEXT.Process(target=_run_module, args=(module, [*map(str, arguments)], directory, output_paths))
        process.start()
        process.join()
        result = subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in output_paths))
    assert result.returncode >= 0, f"killed by signal {-result.returncode}"
    assert "Traceback" not in result.stderr, result.stderr[-2000:]
    return result
