"""The tutorial, followed in an empty folder as its reader would.

A block whose first line names a file is saved, and a shell block is run. A text block is a part
of what the last commands printed.
"""

import os
import re
import signal
import socket
import subprocess
import sysconfig
from pathlib import Path

from support import until

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"
BLOCK = re.compile(r"(<!-- not run -->\n)?```(\w+)\n(.*?)```", re.S)


def with_free_ports(text):
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        ports = {"8090": one.getsockname()[1], "8095": two.getsockname()[1]}
    return re.sub("|".join(ports), lambda port: str(ports[port[0]]), text)


class Reader:
    def __init__(self, folder, log):
        self.folder, self.log = folder, log
        self.exports, self.server = "", None
        self.printed = str
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST")}
        self.env |= {"PATH": path, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}

    def run(self, commands):
        how = {"cwd": self.folder, "env": self.env, "stderr": subprocess.STDOUT}
        if " serve " in commands:
            self.stop_server()
            with self.log.open("w") as log:
                self.server = subprocess.Popen(
                    ["bash", "-c", f"exec {commands}"], stdout=log, **how
                )
            self.printed = self.log.read_text
            return
        script = ["bash", "-ec", self.exports + commands]
        done = subprocess.run(script, stdout=subprocess.PIPE, text=True, check=False, **how)
        assert done.returncode == 0, done.stdout
        self.exports += "".join(re.findall(r"(?m)^export .*\n", commands))
        self.printed = lambda: done.stdout
        if "pbqueue doctor" in commands:
            assert not re.search("warning|problem", done.stdout), done.stdout

    def sees(self, text):
        def missing():
            return [line for line in text.splitlines() if line not in self.printed()]

        if self.printed == self.log.read_text:
            until(lambda: not missing() or self.server.poll() is not None, 60)
        assert missing() == [], self.printed()

    def stop_server(self):
        if self.server:
            self.server.send_signal(signal.SIGINT)
            self.server.wait(30)


def test_the_tutorial_builds_and_deploys_its_app(tmp_path):
    (folder := tmp_path / "notes-app").mkdir()
    reader = Reader(folder, tmp_path / "server.log")
    try:
        for skip, language, text in BLOCK.findall(with_free_ports(TUTORIAL.read_text())):
            if language == "text":
                reader.sees(text)
            elif language != "sh":
                (folder / text.partition("\n")[0].split()[1]).write_text(text)
            elif not skip:
                reader.run(text)
    finally:
        reader.stop_server()
    assert '"words":3' in reader.printed()
