import threading


def transfer(source, target):
    with source:
        with target:
            pass


rent, savings = threading.Lock(), threading.Lock()
threading.Thread(target=transfer, args=(rent, savings)).start()
threading.Thread(target=transfer, args=(savings, rent)).start()
