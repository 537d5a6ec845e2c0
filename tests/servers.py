"""Real servers on 127.0.0.1."""

import json
import socket
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress

from conftest import COMMAND, program
from live import Metrics

QUICK = ["--poll=0.2s", "--settle=1s"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def get(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=10) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def scrape(port):
    status, text = get(port, "/metrics")
    return Metrics(text if status == 200 else "")


def ask(port, endpoint, **parameters):
    status, text = get(port, f"/api/v1/{endpoint}?{urllib.parse.urlencode(parameters)}")
    assert status in (200, 503), (parameters, text)
    return json.loads(text)["data"] if status == 200 else {}


def until(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := condition():
                return result
        time.sleep(0.1)
    raise AssertionError("it never came true")


@contextmanager
def running(*command, **options):
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def serving(port, *arguments, **options):
    with running(COMMAND, "serve", f"--listen=127.0.0.1:{port}", *arguments, **options) as process:
        until(lambda: get(port, "/readyz")[0] == 200)
        yield process


def certificate(folder):
    """One for 127.0.0.1 that signs itself, and its key."""
    cert, key = folder.resolve() / "cert.pem", folder.resolve() / "key.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = [
        program("openssl"),
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        key,
        "-out",
        cert,
    ]
    subprocess.run([*command, *subject], check=True, capture_output=True)
    return cert, key
