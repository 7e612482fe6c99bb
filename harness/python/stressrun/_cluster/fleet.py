"""The driver's hold on a cluster: its hosts, the tasks that are out, and the line to them.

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

RETRIES = 3
BEAT_SECONDS = 0.2


class Fleet:
    def __init__(self, client: Any, on_worker: Callable[..., Any], uploads: bytes) -> None:
        self.client, self.on_worker = client, on_worker
        self.name = f"stressrun-{uuid.uuid4().hex}"
        # The scheduler keeps a task's arguments, whereas scattered data dies with its worker.
        self.uploads = client.submit(bytes, uploads, key=f"{self.name}-uploads")
        self.hosts: dict[str, str] = {}
        self.lost: list[str] = []
        self.out: dict[int, tuple[Any, str | None]] = {}
        self.news: dict[int, dict[str, Any]] = {}
        self.line, self.stop = "", False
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
        return sorted(set(self.hosts.values()) - {host for _, host in self.out.values()})

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Opens a line on which tasks hear `stop` and `deadline`, and tell their `news`."""
        self.line, self.stop, self.deadline, self.news = f"{self.name}-{name}", False, None, {}
        variable, is_over = Variable(self.line, client=self.client), threading.Event()

        def beat() -> None:
            for number in itertools.count():
                left = None if self.deadline is None else max(self.deadline - time.monotonic(), 0)
                is_last = is_over.is_set()
                with contextlib.suppress(OSError, RuntimeError):
                    variable.set({"beat": number, "stop": self.stop or is_last, "seconds_left": left})
                if is_last:
                    return
                is_over.wait(BEAT_SECONDS)

        self.client.subscribe_topic(self.line, lambda event: self.news.update({event[1]["index"]: event[1]}))
        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield
        finally:
            is_over.set()
            heart.join(5)
            self.out.clear()

    def send(self, index: int, host: str | None, task: dict[str, Any]) -> None:
        workers = sorted(address for address, known in self.hosts.items() if known == host)
        place = (
            {"workers": [workers[next(self.turns) % len(workers)]], "allow_other_workers": True}
            if workers
            else {}
        )
        packed = pickle.dumps({**task, "index": index, "line": self.line}, protocol=4)
        source, key = inspect.getsource(worker), f"{self.line}-{index}"
        self.out[index] = (
            self.client.submit(
                self.on_worker, source, packed, self.uploads, key=key, retries=RETRIES, **place
            ),
            host,
        )

    def collect(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """The result of each task that has ended, once."""
        for index, (future, host) in list(self.out.items()):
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
            del self.out[index]
            self.news.pop(index, None)
            yield index, result
