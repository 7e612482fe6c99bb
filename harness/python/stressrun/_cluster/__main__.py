"""The driver's process. It reads a job as a line of JSON, and reports in lines of JSON.

The end of its input, which is also what the death of stressrun looks like, tells it to stop.
"""

from __future__ import annotations

import json
import logging
import os
import sys
import threading
import warnings
from typing import Any

from distributed import Client, comm

from stressrun._cluster import payload
from stressrun._cluster.driver import Driver, tell
from stressrun._cluster.fleet import Fleet

# Long enough for a busy scheduler to answer, and short enough to report a wrong address soon.
CONNECT_SECONDS = 15


def on_worker(source: str, task: bytes, files: bytes) -> Any:
    """Runs one task. Dask pickles functions of `__main__` by value, so workers need no stressrun."""
    module: dict[str, Any] = {"__name__": "stressrun_worker"}
    exec(compile(source, "stressrun/_cluster/worker.py", "exec"), module)  # noqa: S102
    return module["run"](task, files)


def watch_input(interrupted: threading.Event) -> None:
    while os.read(0, 1024):
        pass
    interrupted.set()


def connect(address: str) -> Any:
    place = {"scheduler_file" if os.path.isfile(address) else "address": address}
    try:
        if "address" in place:
            # A client takes half a minute to give up on an address that it cannot even read.
            comm.get_address_host_port(address)
        return Client(**place, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, KeyError) as error:
        raise RuntimeError(f"cannot reach a Dask scheduler at {address}: {error}") from error


def main() -> None:
    logging.disable()
    warnings.simplefilter("ignore")
    job = json.loads(sys.stdin.readline())
    interrupted = threading.Event()
    threading.Thread(target=watch_input, args=[interrupted], daemon=True).start()
    try:
        files = payload.pack(job)
        with connect(job["address"]) as client:
            Driver(job, Fleet(client, on_worker, files), interrupted).run()
    except (OSError, RuntimeError) as error:
        tell(error=str(error) or type(error).__name__)


if __name__ == "__main__":
    main()
