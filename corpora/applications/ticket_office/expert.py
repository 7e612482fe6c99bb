from concurrent.futures import ThreadPoolExecutor

free = [1]


def sell():
    if free:
        free.pop()


with ThreadPoolExecutor(2) as pool:
    futures = [pool.submit(sell) for _ in range(2)]
    for future in futures:
        future.result()
