"""The cache is tested and read in one operation."""

from concurrent.futures import ThreadPoolExecutor

cache = {"ada": 3}


def name_length(name: str) -> int:
    return cache.get(name, len(name))


with ThreadPoolExecutor(max_workers=1) as pool:
    length = pool.submit(name_length, "ada")
    cache.clear()
    assert length.result() == 3
