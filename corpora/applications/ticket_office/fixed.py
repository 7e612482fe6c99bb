"""Sells the seats of a small theatre from several windows at once.

The fix: a seat is taken in one step, with no test before it.
"""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import Enum

LOG = logging.getLogger("tickets")


class Tariff(Enum):
    FULL = 30
    REDUCED = 18


@dataclass
class Settings:
    windows: int = 2
    seats: int = 1
    currency: str = "EUR"
    customers: list = field(default_factory=lambda: ["Ada", "Grace"])

    @classmethod
    def from_environment(cls):
        return cls(currency=os.environ.get("TICKETS_CURRENCY", "EUR"))


class Theatre:
    def __init__(self, seats):
        self.free = list(range(1, seats + 1))
        self.sales = []
        self.turned_away = 0

    def sell(self, customer, tariff=Tariff.FULL):
        try:
            seat = self.free.pop()
        except IndexError:
            LOG.info("sold out, sorry %s", customer)
            self.turned_away += 1
            return None
        self.sales.append((customer, seat, tariff))
        LOG.debug("seat %d goes to %s", seat, customer)
        return seat

    def refund(self, customer):
        for sale in self.sales:
            if sale[0] == customer:
                self.sales.remove(sale)
                self.free.append(sale[1])
                return True
        return False

    def takings(self):
        return sum(tariff.value for _, _, tariff in self.sales)


def report(theatre, currency):
    print(f"{len(theatre.sales)} sold, {theatre.turned_away} turned away")
    print(f"takings: {theatre.takings()} {currency}")


def main():
    logging.basicConfig(level=os.environ.get("TICKETS_LOG", "WARNING"))
    settings = Settings.from_environment()
    theatre = Theatre(settings.seats)
    LOG.info("opening %d windows", settings.windows)
    with ThreadPoolExecutor(max_workers=settings.windows, thread_name_prefix="window") as pool:
        futures = [pool.submit(theatre.sell, customer) for customer in settings.customers]
        for future in futures:
            seat = future.result()
            if seat is not None:
                print("printed a ticket for seat", seat)
    report(theatre, settings.currency)


if __name__ == "__main__":
    main()
