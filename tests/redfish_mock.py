"""A Redfish BMC with the habits of real ones, which sushy-emulator does not have."""

import json
import socket
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.devices import bmc_host, make_certificate

SYSTEM, RESET = "/redfish/v1/Systems/1", "/redfish/v1/Systems/1/Actions/ComputerSystem.Reset"
USUAL_TYPES = ("On", "GracefulShutdown", "ForceOff", "ForceRestart")
ILO4_TYPES = ("On", "ForceOff", "ForceRestart", "Nmi", "PushPowerButton")
DROP = "drop"


class RedfishMock:
    """Serves one system. `orders` holds the time and the ResetType of each order.

    `answers` replaces the next answers, and `after_order` is added to it by each order. An answer
    is a status, a status with a body, DROP, or None for the usual one. With DROP, an order is still
    obeyed.
    """

    def __init__(self, directory, power="Off", types=USUAL_TYPES, ciphers=None, **system):
        directory.mkdir(exist_ok=True)
        self.power, self.types, self.system = power, types, system
        self.resources = {}  # These further resources are served by their paths.
        self.orders, self.answers, self.after_order, self.requests = [], [], [], 0
        self.cert, key = make_certificate(directory, rsa=bool(ciphers))
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.load_cert_chain(self.cert, key)
        if ciphers:
            self._context.maximum_version = ssl.TLSVersion.TLSv1_2
            self._context.set_ciphers(ciphers)

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.socket.close()
        self._server.socket = self._context.wrap_socket(self.new_socket(), server_side=True)
        self._server.socket.bind(("127.0.0.1", 0))
        self._server.socket.listen()
        self._server.bmc, self.port = self, self._server.socket.getsockname()[1]
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def new_socket(self):
        return socket.socket()

    def power_state(self):
        return self.power

    @property
    def actions(self):
        return [reset_type for _, reset_type in self.orders]

    def host(self, **changes):
        return bmc_host(f"localhost:{self.port}", **{"redfish_ca_file": self.cert} | changes)

    def obey(self, reset_type):
        is_on = reset_type == "On" or (reset_type == "PushPowerButton" and self.power == "Off")
        self.power = "On" if is_on else "Off"

    def answer(self, path, order):
        self.requests += 1
        odd = self.answers.pop(0) if self.answers else None
        if order and odd in (None, DROP):
            if order["ResetType"] not in self.types:
                return 400, {}
            self.orders.append((time.monotonic(), order["ResetType"]))
            self.obey(order["ResetType"])
            self.answers += self.after_order
        if odd:
            return (odd, {}) if isinstance(odd, int) else odd
        if path in self.resources:
            return 200, self.resources[path]
        if path == SYSTEM:
            action = {"target": RESET, "ResetType@Redfish.AllowableValues": self.types}
            actions = {"#ComputerSystem.Reset": action}
            return 200, {"PowerState": self.power_state(), "Actions": actions, **self.system}
        return (204, None) if order else (200, {"Members": [{"@odata.id": SYSTEM}]})


class _Handler(BaseHTTPRequestHandler):
    """Like some BMCs, it promises to keep a connection and then closes it."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.bmc.answer(self.path, sent and json.loads(sent))
        if answer != DROP:
            content = b"" if answer[1] is None else json.dumps(answer[1]).encode()
            self.send_response(answer[0])
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)
        self.close_connection = True

    do_POST = do_GET

    def log_message(self, *_):
        pass
