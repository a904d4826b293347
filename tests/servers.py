"""llama-server on loopback, with its log of the table."""

import json
import re
import socket
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from tuner.session import start
from tuner.session.options import Options

QUICK_BUILD = {
    "tools": ["llama-server"],
    "cmake": [
        f"-DCMAKE_PROJECT_INCLUDE={Path(__file__).with_name('quick-server.cmake')}",
        # The web UI would be downloaded.
        "-DLLAMA_USE_PREBUILT_UI=OFF",
        "-DLLAMA_OPENSSL=OFF",
    ],
}

_HOST, _PATIENCE_SECONDS = "127.0.0.1", 120


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen
    port: int
    log: Path

    def ask(self, path, **fields):
        with self._sent(path, fields) as connection:
            return json.loads(_answer(connection))

    def in_the_same_steps(self, requests):
        """The completions, for one request to each slot, each on a connection of its own.

        Requests that race each other start some steps apart. So these queue behind one that holds every slot, with a
        token each, and whose end frees them all at once.
        """
        endless = {"prompt": [[1]] * len(requests), "ignore_eos": True, "stream": True, "temperature": 0}
        with ExitStack() as stack:
            with self._sent("/completion", endless):
                self.wait_for("requests_processing", len(requests))
                connections = [
                    stack.enter_context(self._sent("/completion", {**request, "id_slot": slot}))
                    for slot, request in enumerate(requests)
                ]
                self.wait_for("requests_deferred", len(requests))
            return [json.loads(_answer(connection)) for connection in connections]

    def wait_for(self, metric, value):
        until = time.monotonic() + _PATIENCE_SECONDS
        while self.process.poll() is None and time.monotonic() < until:
            with suppress(ConnectionError), self._sent("/metrics") as connection:
                if f"llamacpp:{metric} {value}" in connection.getresponse().read().decode().splitlines():
                    return
            time.sleep(0.05)
        raise AssertionError(f"{metric} did not become {value}:\n{self.log.read_text()}")

    def dispatched(self):
        """Each problem's key with its kernel, which is `stock` for a miss."""
        return set(re.findall(r"tuner: (?:hit|miss) \S+ (\S+) (.+)", self.log.read_text()))

    @contextmanager
    def _sent(self, path, fields=None):
        with closing(HTTPConnection(_HOST, self.port, timeout=_PATIENCE_SECONDS)) as connection:
            connection.request("POST" if fields else "GET", path, json.dumps(fields) if fields else None)
            yield connection


def built():
    return start.build(Options(arch="cpu", **QUICK_BUILD)).base.bin / "llama-server"


@contextmanager
def started(command, switch="on"):
    with socket.create_server((_HOST, 0)) as probe:
        port = probe.getsockname()[1]
    words = [*map(str, command), "--host", _HOST, "--port", str(port), "--metrics", "--no-warmup"]
    log, env = Path(f"server-{switch}.log"), {"GGML_TUNER_LOG": "1", "GGML_TUNER": switch}
    with log.open("w") as file, subprocess.Popen(words, env=env, stdout=file, stderr=file) as process:
        try:
            server = Server(process, port, log)
            server.wait_for("requests_processing", 0)
            yield server
        finally:
            process.kill()


def _answer(connection):
    response = connection.getresponse()
    content = response.read()
    assert response.status == 200, content
    return content
