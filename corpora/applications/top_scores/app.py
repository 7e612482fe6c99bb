"""Prints a league's best scores.

The bug: `getenv` gives NULL for a variable that is not set, and `atoi` is handed that.
"""

import argparse
import logging
import sqlite3
import sys
from contextlib import closing
from typing import Dict, List

from cbridge import int_array, setting, sort

LOG = logging.getLogger("scores")
SCHEMA = """
CREATE TABLE scores (
    player TEXT NOT NULL,
    points INTEGER NOT NULL
);
"""
COMMANDS = {}


def command(function):
    COMMANDS[function.__name__] = function
    return function


class League:
    def __init__(self, connection: sqlite3.Connection):
        self.db = connection
        self.db.executescript(SCHEMA)

    def add(self, player: str, points: int) -> None:
        with self.db:
            self.db.execute("INSERT INTO scores VALUES (?, ?)", (player, points))

    def points(self) -> List[int]:
        return [row[0] for row in self.db.execute("SELECT points FROM scores")]

    def by_player(self) -> Dict[str, int]:
        return dict(self.db.execute("SELECT player, SUM(points) FROM scores GROUP BY player"))


@command
def top(league, args):
    scores = int_array(league.points())
    sort(scores, descending=not args.reverse)
    limit = args.limit or setting("SCORES_LIMIT", 3)
    for rank, points in enumerate(scores[:limit], start=1):
        print(f"{rank}. {points}")


@command
def players(league, args):
    for player, points in sorted(league.by_player().items()):
        print(player, points)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", nargs="?", default="top", choices=sorted(COMMANDS))
    parser.add_argument("--database", default=":memory:")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--reverse", action="store_true")
    args = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    try:
        with closing(sqlite3.connect(args.database)) as connection:
            league = League(connection)
            for player, points in [("ada", 31), ("grace", 47), ("alan", 12)]:
                league.add(player, points)
            COMMANDS[args.action](league, args)
    except sqlite3.Error:
        LOG.exception("database error")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
