"""Strikes a process at an exact moment. Python imports this at start, in drivers and workers alike.

FAULTS lists (event, pattern, action): an audit event, a pattern for its file, and a function below.
"""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path

FAULTS = json.loads(os.environ.get("FAULTS", "[]"))


def driver():
    return os.getsid(0)  # the test gave it a session of its own


def ctrl_c(path):
    os.killpg(driver(), signal.SIGINT)
    time.sleep(60)


def terminate(path):
    os.kill(driver(), signal.SIGTERM)
    time.sleep(60)


def kill(path):
    os.kill(driver(), signal.SIGKILL)
    time.sleep(60)


def crash(path):
    if os.getpid() != driver() or "CRASH_DRIVER" in os.environ:
        os.kill(os.getpid(), signal.SIGKILL)


def exhaust(path):
    hoard = b"x" * int(os.environ["HOARD"])
    time.sleep(60)
    del hoard


def fill_disk(path):
    if not Path(path).is_symlink():  # one opening may raise two events
        Path(path).symlink_to("/dev/full")


def pause(path):
    Path("paused").touch()
    while not Path("go").exists():
        time.sleep(0.05)


def strike(event, arguments):
    for wanted, pattern, action in FAULTS:
        if event == wanted and re.search(pattern, path := str(arguments[event != "open"])):
            globals()[action](path)


if FAULTS:
    if os.getpid() == driver():  # a shell's background jobs, such as CI's tests, inherit an ignored Ctrl-C
        signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.addaudithook(strike)
