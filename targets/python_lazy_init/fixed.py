"""A lock makes the second caller wait until every unit is loaded."""

import threading

units = {"B": 1}
loading = threading.Lock()


def load_units() -> None:
    with loading:
        if "kB" not in units:
            units["kB"] = 1000
            units["MB"] = 1000 * 1000


warm_up = threading.Thread(target=load_units)
warm_up.start()
load_units()
assert units["MB"] == 1000 * 1000
warm_up.join()
