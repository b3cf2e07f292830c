"""A cloud on loopback: it issues access tokens, checks them, and hands model calls to a `ModelServer`."""

import base64
import json
import socket
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


def jwt(**claims):
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c2ln"


def stay_on_loopback(monkeypatch, home):
    """Leave the SDKs no credentials to find, and no other host to ask."""
    look_up = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        assert host in ("127.0.0.1", b"127.0.0.1"), f"tried to reach {host}"
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    quiet = {"HOME": str(home), "AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true", "no_proxy": "*"}
    for name, value in quiet.items():
        monkeypatch.setenv(name, value)
    return quiet


class Cloud(ThreadingHTTPServer):
    """`routes` maps the end of a path to a function of the request, which returns a status and a body."""

    def __init__(self, model=None, path=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.model, self.model_path = model, path
        self.routes = {"/token": lambda request: (200, self.issue())}
        self.valid, self.issued, self.lifetime_s, self.calls = set(), 0, 3600, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def issue(self):
        self.issued += 1
        self.valid.add(token := jwt(exp=time.time() + self.lifetime_s, serial=self.issued))
        return {"access_token": token, "expires_in": self.lifetime_s, "token_type": "Bearer"}

    def relay(self, request):
        self.calls.append(request)
        if (bearer := request.headers.get("Authorization", "")).removeprefix("Bearer ") not in self.valid:
            return 401, {"error": {"message": f"Not valid: {bearer}"}}
        body = {"model": "in the path"} | json.loads(request.body)
        headers = {"Authorization": "Bearer account", "x-goog-api-key": "account"}
        connection = HTTPConnection(urlsplit(self.model.url).netloc)
        connection.request("POST", self.model_path, json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read(), {"Content-Type": response.headers["Content-Type"]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.form = dict(parse_qsl(self.body.decode()))
        path = urlsplit(self.path).path
        route = next(
            (each for end, each in self.server.routes.items() if path.endswith(end)), self.server.relay
        )
        status, body, *more = route(self)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **dict(*more),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_):
        pass
