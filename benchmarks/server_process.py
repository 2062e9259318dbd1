"""A real faultsim-server on loopback, for the benchmarks and the tests."""

import json
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil
from prometheus_client.parser import text_string_to_metric_families

import faultsim
from faultsim.remote.client import Client

COMMAND = str(Path(sys.executable).with_name("faultsim-server"))


class ServerProcess(ExitStack):
    """Listens once it is made. Closing it closes its clients, and stops it."""

    def __init__(
        self,
        store: Path,
        *options: object,
        listen: str = "127.0.0.1:0",
        threads: int = 1,
        command: tuple[object, ...] = (COMMAND,),
    ) -> None:
        super().__init__()
        self.store = store
        self._log = Path(self.enter_context(tempfile.TemporaryDirectory())) / "log"
        words = [*command, "--listen", listen, "--store", store, "--threads", threads, *options]
        with self._log.open("wb") as log:
            self.process = self.enter_context(
                subprocess.Popen(
                    [*map(str, words), "--metrics-listen", "127.0.0.1:0"], stdout=subprocess.PIPE, stderr=log
                )
            )
        self.callback(self.process.terminate)
        if not (self.process.stdout and self.process.stdout.readline()):
            with self:
                raise RuntimeError(self._log.read_text())
        self.addresses = self.events("serving")[0]
        self.address: str = self.addresses["address"]

    def connect(self, **options: Any) -> Client:
        return self.enter_context(faultsim.connect(self.address, **options))

    def kill(self) -> None:
        """As `kill -9` does."""
        self.process.kill()
        self.process.wait()

    def events(self, name: str) -> list[dict[str, Any]]:
        """The entries of the log with this name. Every whole line must be JSON."""
        entries = map(json.loads, self._log.read_text().split("\n")[:-1])
        return [entry for entry in entries if entry["event"] == name]

    def metric(self, name: str, **labels: str) -> float:
        """The sum of a metric's samples that have these labels."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.addresses['metrics']}/metrics") as page:
            families = text_string_to_metric_families(page.read().decode())
        samples = (sample for family in families for sample in family.samples)
        return sum(one.value for one in samples if one.name == name and labels.items() <= one.labels.items())

    def family(self) -> list[psutil.Process]:
        """The server and the processes that it has started."""
        server = psutil.Process(self.process.pid)
        return [server, *server.children(recursive=True)]

    def cpu_seconds(self) -> float:
        """Of the whole family, with the processes that have ended."""
        total = 0.0
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
        return total
