"""Runs `fewpick` in a child process, which is forked from a server that has preloaded the imports."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from subprocess import CompletedProcess

_CONTEXT = multiprocessing.get_context("forkserver")
# Excludes modules that read the environment at import, such as huggingface_hub.
_CONTEXT.set_forkserver_preload(
    ["serving.cli.main", "serving.cli.output", "serving.local", "numpy.ma", "onnx", "httpx2"]
)


def run_forked_command(arguments, env, cwd):
    with tempfile.TemporaryDirectory() as directory:
        outputs = [Path(directory, name) for name in ("stdout", "stderr")]
        (
            process := _CONTEXT.Process(target=_run_main, args=(arguments, env, cwd, outputs), daemon=True)
        ).start()
        process.join()
        return CompletedProcess(arguments, process.exitcode, *(path.read_text("utf-8") for path in outputs))


def _run_main(arguments, env, cwd, outputs):
    from serving.cli.main import main

    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for stream, path in zip((sys.stdout, sys.stderr), outputs, strict=True):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), stream.fileno())
    main(arguments)
