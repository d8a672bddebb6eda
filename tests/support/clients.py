"""Real clients, on their default settings. The tests, the gallery and the benchmarks all check these."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

URL = "http://{host}:{port}/"
GO = 'package main\nimport ("fmt"; "net/http"; "os")\nfunc main() { _, err := http.Get(os.Args[1]); fmt.Println(err); os.Exit(1) }'
JAVA = """
import java.net.URI;
import java.net.http.*;
public class Get {
    public static void main(String[] arguments) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(arguments[0])).build();
        HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.discarding());
    }
}"""
NODE = "require('http').get(process.argv[1]).on('error', error => { console.log(error.code); process.exit(1) })"


def version(*command):
    said = subprocess.run(command, capture_output=True, text=True, check=True)
    return re.search(r"\d+(\.\d+)+", said.stdout + said.stderr)[0]


def curl(folder):
    return f"curl {version('curl', '-V')}", {"client": ["curl", "-sS", URL]}


def redis(folder):
    server = "redis-server --port {port} --protected-mode no --save ''"
    client = "redis-cli -h {host} -p {port} subscribe news"
    return f"redis-cli {version('redis-cli', '-v')} SUBSCRIBE", {"client": client, "server": server}


def psql(folder):
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin"))[-1]
    # PostgreSQL refuses to run as root.
    user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.geteuid() == 0 else []
    folder.chmod(0o777)
    initdb = [
        *user,
        programs / "initdb",
        "-D",
        folder / "data",
        "-U",
        "postgres",
        "-A",
        "trust",
        "-N",
        "--wal-segsize=1",
    ]
    subprocess.run(initdb, check=True, capture_output=True, cwd=folder, env={"LC_ALL": "C"})
    (folder / "data/pg_hba.conf").write_text("host all all all trust\n")
    # Under warp each lab writes to its own scratch layer, so all can share the one data folder.
    server = [*user, programs / "postgres", "-D", folder / "data", "-h", "{host}", "-p", "{port}", "-k", "", "-F"]
    client = [programs / "psql", "-X", "host={host} port={port} user=postgres", "-c", "select pg_sleep(1e6)"]
    return f"psql {version(programs / 'psql', '-V')}", {"client": client, "server": server}


def python(folder):
    code = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"
    return f"Python {version(sys.executable, '-V')} urllib", {"client": [sys.executable, "-I", "-S", "-c", code, URL]}


def go(folder):
    (folder / "get.go").write_text(GO)
    subprocess.run(["go", "build", "get.go"], cwd=folder, check=True, env=os.environ | {"CGO_ENABLED": "0"})
    return f"Go {version('go', 'version')} http.Get", {"client": [folder / "get", URL]}


def node(folder):
    return f"Node {version('node', '-v')} http.get", {"client": ["node", "-e", NODE, URL]}


def java(folder):
    (folder / "Get.java").write_text(JAVA)
    subprocess.run(["javac", "Get.java"], cwd=folder, check=True)
    return f"Java {version('java', '-version')} HttpClient", {"client": ["java", "-cp", folder, "Get", URL]}


CLIENTS = {"curl": curl, "redis-cli": redis, "psql": psql, "python": python, "go": go, "node": node, "javac": java}


def is_installed(name):
    return name == "python" or shutil.which(name) is not None


@contextmanager
def prepared(name):
    """Its title, and the arguments of `deadpeer.check`."""
    with tempfile.TemporaryDirectory() as folder:
        yield CLIENTS[name](Path(folder))
