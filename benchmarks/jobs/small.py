"""Short jobs, slow and healthy, each a function. Usage: small.py NAME [ARGUMENT]"""

import asyncio
import http.server
import multiprocessing
import os
import queue
import socket
import subprocess
import sys
import threading
import time
import urllib.request
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(1000))


def serve(delay):
    """A slow API on loopback. Gives its port."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(delay)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    http.server.ThreadingHTTPServer.request_queue_size = 128
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_address[1]


def awaited_requests(at_once):
    async def get(port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        await reader.read()
        writer.close()

    async def main(port):
        for _ in range(30):
            await asyncio.gather(*(get(port) for _ in range(int(at_once))))

    asyncio.run(main(serve(0.1)))


def polite_poller():
    port, opener = serve(0), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(6):
        opener.open(f"http://127.0.0.1:{port}/").read()
        time.sleep(0.5)


def full_pipe():
    child = subprocess.Popen(["seq", "1000000"], stdout=subprocess.PIPE)
    child.wait()


def no_sentinel():
    work = queue.Queue()
    thread = threading.Thread(target=lambda: list(iter(work.get, None)))
    thread.start()
    thread.join()


def crashed_worker():
    def crash():
        spin(0.8)
        os.abort()

    results = multiprocessing.Queue()
    multiprocessing.Process(target=crash).start()
    results.get()


def numpy_temporaries():
    import numpy as np

    a = np.ones((2400, 2400))
    for _ in range(45):
        a = 0.25 * (np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1))


def numpy_products():
    import numpy as np

    a, end = np.ones((900, 900)), time.monotonic() + 3
    while time.monotonic() < end:
        a @ a


def many_outputs():
    Path("outputs").mkdir(exist_ok=True)
    for i in range(40000):
        Path(f"outputs/{i}.json").write_text("{}" * 200)


def threads_without_gil():
    data = os.urandom(2**22)
    list(ThreadPoolExecutor(2).map(zlib.compress, [data] * 40))


def loads_then_computes():
    kept = []
    for _ in range(25):
        kept.append(bytearray(b"x") * 2**23)
        time.sleep(0.1)
    spin(2)


def one_thread():
    spin(4)


def waits_on_purpose(how):
    if how == "event":
        threading.Event().wait(14)
    elif how == "thread":
        thread = threading.Thread(target=time.sleep, args=[14])
        thread.start()
        thread.join()
    elif how == "pool":
        multiprocessing.Pool(2).map(time.sleep, [14])
    elif how == "child":
        subprocess.run(["sleep", "14"], capture_output=True)
    elif how == "client":
        server = socket.create_server(("127.0.0.1", 0))
        threading.Timer(14, socket.create_connection, [server.getsockname()]).start()
        server.accept()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
