"""Turns a CSV of subscriptions into renewal invoices.

The bug: a subscription that began on 29 February has no such day a year later.
"""

from __future__ import annotations

import argparse
import csv
import io
import json
import logging
import sys
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

log = logging.getLogger("invoices")

SAMPLE = """\
customer,plan,started
Acme,team,2023-11-05
Globex,solo,2024-01-31
Initech,team,2024-02-29
Umbrella,solo,2024-03-15
"""
PRICES = {
    "solo": Decimal("49.00"),
    "team": Decimal("199.00"),
}


@dataclass(frozen=True)
class Subscription:
    customer: str
    plan: str
    started: date

    def renewal(self, years: int = 1) -> date:
        return self.started.replace(year=self.started.year + years)


class Exporter(ABC):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.written = 0

    @abstractmethod
    def encode(self, subscription: Subscription) -> str:
        """The text of one invoice."""

    def export(self, subscriptions: list[Subscription]) -> None:
        with open(self.folder / "invoices.txt", "w", encoding="utf-8") as out:
            for subscription in subscriptions:
                try:
                    out.write(self.encode(subscription) + "\n")
                except KeyError as error:
                    log.warning("%s has an unknown plan: %s", subscription.customer, error)
                else:
                    self.written += 1


class JsonExporter(Exporter):
    def __init__(self, folder: Path, tax: Decimal) -> None:
        super().__init__(folder)
        self.tax = tax

    def encode(self, subscription: Subscription) -> str:
        net = PRICES[subscription.plan]
        due = subscription.renewal()
        return json.dumps(
            {
                "customer": subscription.customer,
                "due": due.isoformat(),
                "total": str(net * (1 + self.tax)),
            }
        )


def read_subscriptions(text: str):
    for row in csv.DictReader(io.StringIO(text)):
        if not row["customer"]:
            log.debug("skipping a row with no customer")
            continue
        yield Subscription(
            customer=row["customer"],
            plan=row["plan"].lower(),
            started=date.fromisoformat(row["started"]),
        )


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Export renewal invoices.")
    parser.add_argument("--input", type=Path, help="a CSV file; the default is a sample")
    parser.add_argument("--tax", type=Decimal, default="0.2")
    parser.add_argument("--log-level", default="WARNING", choices=["DEBUG", "INFO", "WARNING"])
    return parser


def main() -> int:
    args = build_parser().parse_args()
    logging.basicConfig(level=args.log_level, stream=sys.stderr)
    text = args.input.read_text() if args.input else SAMPLE
    subscriptions = sorted(read_subscriptions(text), key=lambda s: s.customer)
    log.info("read %d subscriptions", len(subscriptions))
    with tempfile.TemporaryDirectory() as scratch:
        exporter = JsonExporter(Path(scratch), args.tax)
        exporter.export(subscriptions)
        print((Path(scratch) / "invoices.txt").read_text())
    log.info("wrote %d invoices", exporter.written)
    return 0


if __name__ == "__main__":
    sys.exit(main())
