"""Bug: the first unit is taken as a sign that the last has been loaded too."""

import threading

units = {"B": 1}


def load_units() -> None:
    if "kB" not in units:
        units["kB"] = 1000
        units["MB"] = 1000 * 1000


warm_up = threading.Thread(target=load_units)
warm_up.start()
load_units()
assert units["MB"] == 1000 * 1000
warm_up.join()
