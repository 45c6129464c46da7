"""A stand-in for Keystone on loopback, which gives the lab's token for one password."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PASSWORD = "correct-horse"


class Keystone(ThreadingHTTPServer):
    def __init__(self, **endpoints):
        """``endpoints`` has the URL of each type of service."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v3"
        place = {"interface": "internal", "region": "RegionOne"}
        self.catalogue = [
            {"type": kind, "endpoints": [place | {"url": url}]} for kind, url in endpoints.items()
        ]
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        links = [{"rel": "self", "href": self.server.url}]
        self._answer(200, {"version": {"id": "v3.14", "status": "stable", "links": links}})

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if asked["auth"]["identity"]["password"]["user"]["password"] != PASSWORD:
            return self._answer(401, {"error": {"message": "Authentication required"}})
        token = {"expires_at": "2999-01-01T00:00:00Z", "methods": ["password"]}
        return self._answer(201, {"token": token | {"catalog": self.server.catalogue}})

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("X-Subject-Token", "admin")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
