"""Settles a day's transfers between accounts, with one thread for each branch.

The bug: a transfer locks its source and then its target, so two opposite transfers can deadlock.
"""

import argparse
import logging
import sys
import threading
from collections import namedtuple

log = logging.getLogger("ledger")

Transfer = namedtuple("Transfer", "source target cents")
OPENING = {"rent": 90_000, "savings": 250_000, "travel": 12_000}
BRANCHES = {
    "north": [Transfer("rent", "savings", 1_500), Transfer("travel", "rent", 300)],
    "south": [Transfer("savings", "rent", 4_000)],
}


class Overdrawn(Exception):
    pass


class Account:
    def __init__(self, name, cents):
        self.name = name
        self.cents = cents
        self.lock = threading.Lock()

    def __str__(self):
        return f"{self.name:10} {self.cents / 100:10.2f}"


class Ledger:
    def __init__(self, opening, overdraft):
        self.accounts = {name: Account(name, cents) for name, cents in opening.items()}
        self.overdraft = overdraft
        self.journal = []

    def apply(self, transfer):
        source = self.accounts[transfer.source]
        target = self.accounts[transfer.target]
        with source.lock:
            if source.cents - transfer.cents < -self.overdraft:
                raise Overdrawn(source.name)
            with target.lock:
                source.cents -= transfer.cents
                target.cents += transfer.cents
        self.journal.append(transfer)

    def total(self):
        return sum(account.cents for account in self.accounts.values())


def settle(ledger, branch, transfers):
    for transfer in transfers:
        try:
            ledger.apply(transfer)
        except Overdrawn as error:
            log.warning("%s: %s would be overdrawn", branch, error)
    log.info("%s is settled", branch)


def main():
    parser = argparse.ArgumentParser(description="Settle the day's transfers.")
    parser.add_argument("--overdraft", type=int, default=0, help="in cents")
    parser.add_argument("-v", "--verbose", action="store_true")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO if args.verbose else logging.WARNING)

    ledger = Ledger(OPENING, args.overdraft)
    workers = []
    for branch, transfers in BRANCHES.items():
        worker = threading.Thread(target=settle, args=(ledger, branch, transfers), name=branch)
        worker.start()
        workers.append(worker)
    for worker in workers:
        worker.join()

    for account in ledger.accounts.values():
        print(account)
    log.info("%d transfers, %d cents in all", len(ledger.journal), ledger.total())
    return 0


if __name__ == "__main__":
    sys.exit(main())
