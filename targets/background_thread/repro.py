"""Correct, but a fork between statements loses the thread that answers requests."""

from __future__ import annotations

import queue
import threading

requests: queue.Queue[int | None] = queue.Queue()
replies: queue.Queue[int] = queue.Queue()


def serve() -> None:
    while (number := requests.get()) is not None:
        replies.put(number * number)


server = threading.Thread(target=serve)
server.start()
requests.put(3)
assert replies.get() == 9
requests.put(4)
assert replies.get() == 16
requests.put(None)
server.join()
