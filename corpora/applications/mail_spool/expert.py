import queue, threading

spool = queue.Queue()


def work():
    while True:
        if "@" not in spool.get():
            continue
        spool.task_done()


threading.Thread(target=work, daemon=True).start()
spool.put("nobody")
spool.join()
