"""Delivers queued mail with a few workers.

The bug: a bounced message is never marked as done, so the spool waits for it for ever.
"""

import argparse
import json
import logging
import queue
import threading
import time
from dataclasses import dataclass, field

logger = logging.getLogger("spool")

OUTBOX = [
    {"to": "ada@example.org", "subject": "Minutes"},
    {"to": "nobody", "subject": "Invoice"},
    {"to": "grace@example.org", "subject": "Lunch"},
]


class Bounce(Exception):
    """The address does not exist."""


@dataclass
class Metrics:
    sent: int = 0
    bounced: int = 0
    started: float = field(default_factory=time.monotonic)

    def as_json(self):
        return json.dumps({"sent": self.sent, "bounced": self.bounced})


class Transport:
    def __init__(self, host, dry_run=False):
        self.host = host
        self.dry_run = dry_run
        self.delivered = []

    def send(self, message):
        if "@" not in message["to"]:
            raise Bounce(message["to"])
        if not self.dry_run:
            self.delivered.append(message)
        logger.debug("sent %r through %s", message["subject"], self.host)


class Worker(threading.Thread):
    def __init__(self, number, spool, transport, metrics):
        super().__init__(name=f"worker-{number}", daemon=True)
        self.spool = spool
        self.transport = transport
        self.metrics = metrics

    def run(self):
        while True:
            message = self.spool.get()
            try:
                self.transport.send(message)
            except Bounce as error:
                logger.info("bounced: %s", error)
                self.metrics.bounced += 1
                continue
            self.metrics.sent += 1
            self.spool.task_done()


def get_options():
    parser = argparse.ArgumentParser()
    parser.add_argument("--host", default="mail.example.org")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--dry-run", action="store_true")
    return parser.parse_args()


def main():
    options = get_options()
    logging.basicConfig(format="%(threadName)s %(message)s")
    spool, metrics = queue.Queue(), Metrics()
    transport = Transport(options.host, dry_run=options.dry_run)
    for number in range(options.workers):
        Worker(number, spool, transport, metrics).start()
    for message in OUTBOX:
        spool.put(message)
    try:
        spool.join()
    except KeyboardInterrupt:
        logger.warning("interrupted with %d left", spool.qsize())
    print(metrics.as_json())


if __name__ == "__main__":
    main()
