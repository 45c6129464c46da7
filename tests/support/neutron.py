"""A stand-in for Neutron on loopback, with just its ports, subnets and list of extensions."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.openstack import new_uuid

TOKEN = "hunter2"
_PAGE = 2  # Neutron's option pagination_max_limit makes it answer in pages like these.


class Neutron(ThreadingHTTPServer):
    def __init__(self, token=TOKEN):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token = token
        self.subnets, self.ports, self.asked = {}, {}, []
        self.has_segments = True
        self.fixed_answer = None  # A status and a body, to be given to every call.
        self.before_answering = lambda: None
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def options(self):
        return {"auth_type": "admin_token", "token": TOKEN, "endpoint": self.url}

    def add_network(self, *segments):
        """It has a subnet on each segment. A segment of None makes an ordinary subnet."""
        network = new_uuid()
        for segment in segments:
            uuid = new_uuid()
            self.subnets[uuid] = {"id": uuid, "network_id": network, "segment_id": segment}
        return network

    def add_port(self, network, *segments):
        """It has an address on each segment."""
        subnets = {subnet["segment_id"]: subnet["id"] for subnet in self._subnets_of(network)}
        addresses = [{"subnet_id": subnets[segment]} for segment in segments]
        self.ports[uuid := new_uuid()] = {"network_id": network, "fixed_ips": addresses}
        return uuid

    def _subnets_of(self, network):
        return [self._shown(s) for s in self.subnets.values() if s["network_id"] == network]

    def _shown(self, subnet):
        return {k: v for k, v in subnet.items() if k != "segment_id" or self.has_segments}

    def answer(self, path, network_id=None, marker=None):
        match path.split("/"):
            case ["", ""]:  # A client that found us in a catalogue asks for our versions first.
                links = [{"rel": "self", "href": f"{self.url}/v2.0/"}]
                return 200, {"versions": [{"id": "v2.0", "status": "CURRENT", "links": links}]}
            case ["", "v2.0", "extensions"]:
                aliases = ["router", *["segment"] * self.has_segments]
                return 200, {"extensions": [{"alias": alias} for alias in aliases]}
            case ["", "v2.0", "subnets"]:
                rest = self._subnets_of(network_id)
                if marker:
                    rest = rest[[subnet["id"] for subnet in rest].index(marker) + 1 :]
                links = {"subnets_links": [{"rel": "next"}]} if len(rest) >= _PAGE else {}
                return 200, {"subnets": rest[:_PAGE], **links}
            case ["", "v2.0", "subnets", uuid]:
                return 200, {"subnet": self._shown(self.subnets[uuid])}
            case ["", "v2.0", "ports", uuid] if uuid in self.ports:
                return 200, {"port": self.ports[uuid]}
            case ["", "v2.0", "ports", uuid]:
                error = {"type": "PortNotFound", "message": f"Port {uuid} could not be found."}
                return 404, {"NeutronError": error}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        neutron, url = self.server, urlsplit(self.path)
        neutron.asked.append(self.path)
        neutron.before_answering()
        status, body = neutron.fixed_answer or (
            neutron.answer(url.path, **dict(parse_qsl(url.query)))
            if self.headers["X-Auth-Token"] == neutron.token
            else (401, "Authentication required")
        )
        self.send_response(status)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass
