"""Runs commands in real processes, forked after the imports, which would take seconds each time.

A line on standard input lists jobs to run at once, and one on standard output tells how they ended.
"""

import contextlib
import gc
import importlib
import io
import json
import os
import pkgutil
import resource
import signal
import sys
import traceback

import fc_tf
from fc_tf import cli

CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.truncate", "shutil.rmtree"}
BY_FOLDER = {"os.remove", "os.rmdir"}
"""`rmtree` gives these a name within a folder that it has open."""


def do(command, folder, kill_at=None, most_bytes=None):
    """`kill_at` counts changes to files. `most_bytes` is the room that the disk has for each.

    In the answer, `in_place` lists the paths that were changed other than by a rename, and
    `renamed` has the number of the last change that renamed something to each path.
    """
    changes, changed, renamed, said = 0, set(), {}, io.StringIO()

    def count(event, arguments):
        nonlocal changes
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        # The cache's entries go in folders named at random, so their changes vary in number.
        if (writes or event in CHANGES) and "/entries/" not in str(arguments[0]):
            changes += 1
            is_by_descriptor = isinstance(arguments[0], int) or (
                event in BY_FOLDER and arguments[1] != -1
            )
            if event == "os.rename":
                renamed[os.path.relpath(arguments[1])] = changes
            elif not is_by_descriptor:
                changed.add(os.path.relpath(os.fsdecode(arguments[0])))
            if changes == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)

    os.chdir(folder)
    os.environ["XDG_CACHE_HOME"] = os.path.join(folder, "cache")
    if command.startswith("learn_critic"):  # Tracing every step of the descent takes seconds.
        sys.modules["fc_tf.adapt.descent"].STEPS = 1
    if most_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    signal.alarm(300)
    sys.addaudithook(count)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said):
        try:
            status = cli.execute(command.split())
        except Exception:
            status = "crashed"
            traceback.print_exc()
    return {
        "status": status,
        "said": said.getvalue(),
        "changes": changes,
        "in_place": sorted(changed),
        "renamed": renamed,
    }


def start(job):
    reader, writer = os.pipe()
    if process := os.fork():
        os.close(writer)
        return process, reader
    try:
        os.write(writer, json.dumps(do(**job)).encode())
    finally:
        os._exit(0)


def finish(process, reader):
    with open(reader) as pipe:
        answer = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
    return json.loads(answer) if answer else {"status": status, "said": ""}


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    gc.set_threshold(50_000)
    for module in pkgutil.walk_packages(fc_tf.__path__, "fc_tf."):
        importlib.import_module(module.name)
    # test_sweep.py kills real workers.
    sys.modules["fc_tf.studies.sweep"].run_in_workers = lambda work, runs, jobs: (
        (run, work(run)) for run in runs
    )
    gc.freeze()  # Or a child's first collection would copy every page.
    for line in sys.stdin:
        started = [start(job) for job in json.loads(line)]
        print(json.dumps([finish(*one) for one in started]), flush=True)
