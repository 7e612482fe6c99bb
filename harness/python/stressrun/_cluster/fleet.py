"""The driver's view of a cluster: its hosts, the running tasks, and the channel to those tasks.

Dask places the tasks, and runs those of a lost worker again. All that is added here is a
preference for one task to a host, since a shard uses all of a host's CPUs.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
import pickle
import socket
import threading
import time
import uuid
from typing import Any, Callable, Iterator

from distributed import Variable

from stressrun._cluster import worker

# A shard raises when stressrun is killed from outside, which another attempt may well escape.
RETRIES = 3
# How often the tasks are told whether to stop. It matches how often they ask.
HEARTBEAT_SECONDS = 0.2


class Fleet:
    def __init__(self, client: Any, on_worker: Callable[..., Any], payload: bytes) -> None:
        self.client, self.on_worker = client, on_worker
        self.name = f"stressrun-{uuid.uuid4().hex}"
        # The scheduler keeps a task's arguments, whereas scattered data dies with its worker.
        self.payload = client.submit(bytes, payload, key=f"{self.name}-payload")
        self.hosts: dict[str, str] = {}
        self.lost: list[str] = []
        self.running: dict[int, tuple[Any, str | None]] = {}
        self.progress: dict[int, dict[str, Any]] = {}
        self.channel, self.stop = "", False
        self.deadline: float | None = None
        self.turns = itertools.count()

    def look(self) -> None:
        """Brings `hosts`, which maps workers to their hosts, up to date."""
        if self.client.status != "running":
            raise RuntimeError("lost the connection to the Dask scheduler")
        workers = self.client.nthreads()
        self.lost.extend(
            f"{address} on {self.hosts.pop(address)}" for address in set(self.hosts) - set(workers)
        )
        new = [address for address in workers if address not in self.hosts]
        if new:
            self.hosts.update(self.client.run(socket.gethostname, workers=new, on_error="ignore"))

    def idle_hosts(self) -> list[str]:
        return sorted(set(self.hosts.values()) - {host for _, host in self.running.values()})

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Opens a channel that sends `stop` and `deadline` to the tasks, and receives their `progress`."""
        self.channel, self.stop, self.deadline, self.progress = f"{self.name}-{name}", False, None, {}
        variable, is_over = Variable(self.channel, client=self.client), threading.Event()

        def heartbeat() -> None:
            for number in itertools.count():
                left = None if self.deadline is None else max(self.deadline - time.monotonic(), 0)
                is_last = is_over.is_set()
                with contextlib.suppress(OSError, RuntimeError):
                    variable.set({"heartbeat": number, "stop": self.stop or is_last, "seconds_left": left})
                if is_last:
                    return
                is_over.wait(HEARTBEAT_SECONDS)

        self.client.subscribe_topic(
            self.channel, lambda event: self.progress.update({event[1]["index"]: event[1]})
        )
        sender = threading.Thread(target=heartbeat, daemon=True)
        sender.start()
        try:
            yield
        finally:
            is_over.set()
            sender.join(5)
            self.running.clear()

    def send(self, index: int, host: str | None, task: dict[str, Any]) -> None:
        workers = sorted(address for address, known in self.hosts.items() if known == host)
        place = (
            {"workers": [workers[next(self.turns) % len(workers)]], "allow_other_workers": True}
            if workers
            else {}
        )
        packed = pickle.dumps({**task, "index": index, "channel": self.channel}, protocol=4)
        source, key = inspect.getsource(worker), f"{self.channel}-{index}"
        self.running[index] = (
            self.client.submit(
                self.on_worker, source, packed, self.payload, key=key, retries=RETRIES, **place
            ),
            host,
        )

    def collect(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """The result of each task that has ended, once."""
        for index, (future, host) in list(self.running.items()):
            if not future.done():
                continue
            try:
                result = future.result()
            except BaseException as error:  # noqa: BLE001 (a cancelled task raises no Exception)
                result = {
                    "host": host or "a worker",
                    "files": {},
                    "error": f"{type(error).__name__}: {error}",
                }
            del self.running[index]
            self.progress.pop(index, None)
            yield index, result
