"""Runs `ddptrace ARGS`, and ends it at a change to the store: `interrupted.py kill|full STEP|eachN ARGS`.

With `eachN` it runs again and again on a copy of ./base, ending at every Nth change in turn, and leaves each store
as ./cut/STEP.
"""

import errno
import itertools
import os
import shutil
import signal
import sys

import polars  # noqa: F401 (imported once, before the forks)

from ddptrace.cli import main

how, when = sys.argv.pop(1), sys.argv.pop(1)
CHANGES = ("os.rename", "os.link", "os.remove", "os.mkdir")


def interrupt_at(step):
    changes = itertools.count()

    def hook(event, arguments):
        is_write = event == "open" and arguments[2] & os.O_CREAT
        if not (is_write or event in CHANGES) or "store" not in str(arguments[0]):
            return
        # One step inside a staging folder leaves the same as the next, once the first have been tried.
        target = str(arguments[1] if event in ("os.rename", "os.link") else arguments[0])
        if "/staging/" in target and target.count("/") > 2 and not target.endswith(("lock", "jobs")):
            return
        if next(changes) >= step:
            if how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if event != "os.remove":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.addaudithook(hook)


if when.isdecimal():
    interrupt_at(int(when))
    main()

for step in itertools.count(0, int(when.removeprefix("each"))):
    shutil.copytree("base", "store")
    if not (child := os.fork()):
        interrupt_at(step)
        main()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.renames("store", f"cut/{step}")
    if status == 0:
        break
    assert status == (-signal.SIGKILL if how == "kill" else 2), status
