"""Bug: the cache can be cleared between the test for a key and the read of it."""

from concurrent.futures import ThreadPoolExecutor

cache = {"ada": 3}


def name_length(name: str) -> int:
    if name in cache:
        return cache[name]
    return len(name)


with ThreadPoolExecutor(max_workers=1) as pool:
    length = pool.submit(name_length, "ada")
    cache.clear()
    assert length.result() == 3
