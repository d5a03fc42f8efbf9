"""100 calls to its own loopback API that takes 50 ms each. argv: concurrency"""

import concurrent.futures as cf
import http.client as c
import http.server as s
import sys
import threading
import time


class H(s.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.05)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.path[1:].encode())

    def log_message(self, *a):
        pass


s.ThreadingHTTPServer.request_queue_size = 64
srv = s.ThreadingHTTPServer(("127.0.0.1", 0), H)
threading.Thread(target=srv.serve_forever, daemon=True).start()


def get(i):
    k = c.HTTPConnection(*srv.server_address)
    k.request("GET", f"/{i}")
    return int(k.getresponse().read())


print(sum(cf.ThreadPoolExecutor(int(sys.argv[1])).map(get, range(100))))
