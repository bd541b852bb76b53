"""Witnesses and timestamp authorities on loopback. Outside programs do the signing."""

import re
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import ROOT, eventually, in_background, require

_WITNESS = shutil.which("aics-witness") or shutil.which(ROOT / ".venv/witness/bin/aics-witness")
_OPENSSL_CONFIG = """
[tsa]
default_tsa = own
[own]
serial = serial
signer_cert = tsa.pem
signer_key = tsa.key
signer_digest = sha256
default_policy = 1.2.3.4.1
digests = sha256
ess_cert_id_alg = sha256
"""


def _run(folder, *command, **options):
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, **options).stdout


class Witness:
    """The program aics-witness."""

    def __init__(self, folder, name):
        require(_WITNESS, "needs aics-witness, which `.ci/run` installs")
        self.name, self._folder = name, folder
        listen = "--listen", "127.0.0.1:0"
        self.key = _run(folder, _WITNESS, "init", "--name", name, *listen, text=True).strip()
        self._log = folder / "log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen([_WITNESS, "serve"], cwd=folder, stderr=log)
        eventually(lambda: "listening on" in self._log.read_text())
        self.url = re.search(r"listening on (\S+)", self._log.read_text())[1]

    def learn(self, verifier_key, origin=None):
        origin = origin or verifier_key.split("+")[0]
        _run(self._folder, _WITNESS, "add-log", "--origin", origin, "--vkey", verifier_key)
        reloads = self._log.read_text().count("reloaded")
        self._process.send_signal(signal.SIGHUP)
        eventually(lambda: self._log.read_text().count("reloaded") > reloads)

    @contextmanager
    def frozen(self):
        """It takes connections, and answers them only afterwards."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def close(self):
        self._process.kill()
        self._process.wait()


class Authority:
    """`openssl ts`, with a root of its own."""

    def __init__(self, folder, name):
        require(shutil.which("openssl"), "needs openssl")
        self._folder, self._lock = folder, threading.Lock()
        new = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        self.openssl(f"{new} -subj /CN={name} -keyout root.key -out root.pem")
        self.openssl(
            f"{new} -subj /CN=signer -keyout tsa.key -out tsa.pem -CA root.pem -CAkey root.key "
            "-addext extendedKeyUsage=critical,timeStamping -addext basicConstraints=CA:FALSE"
        )
        (folder / "tsa.cnf").write_text(_OPENSSL_CONFIG)
        self.path = folder / "root.pem"
        self.certificate, self.signer = self.path.read_text(), (folder / "tsa.pem").read_text()

    def openssl(self, line, **options):
        return _run(self._folder, "openssl", *line.split(), **options)

    def answer(self, query):
        with self._lock:
            return 200, self.openssl("ts -reply -config tsa.cnf -queryfile /dev/stdin", input=query)


@contextmanager
def serving(answer):
    """Gives a URL. `answer` turns a request's body into a status and a body, or into raw bytes.

    Those may come a piece at a time, from an iterator.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            reply = answer(self.rfile.read(int(self.headers["Content-Length"])))
            if isinstance(reply, tuple):
                reply = b"HTTP/1.0 %d -\r\n\r\n%b" % reply
            with suppress(ConnectionError):
                self.wfile.writelines([reply] if isinstance(reply, bytes) else reply)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, in_background(server):
        yield f"http://127.0.0.1:{server.server_port}"
