"""What every measurement runs on: a scratch folder, nginx, and Leveret's private RabbitMQ and Redis."""

import getpass
import gzip
import json
import os
import random
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

BENCH = Path(__file__).resolve().parent
LEVERET = os.environ.get("BENCH_BINARY", str(BENCH.parent / "target/dist/leveret"))
ARTICLES = BENCH.parent.parent / "shared/data/articles"
#: Every guarantee stays on: robots.txt, the gate, the lease, the ledger, and the sync before the ack.
OPTIONS = ["--allow-private", "--save", "none", "--host-rate", "0", "--host-concurrency", "8"]
TITLE = "A page of the benchmark"
LINKED_PAGES = 10_000
ROWS = 20
BROAD_HOSTS, PAGES_A_HOST = 20_000, 4
REAL_PAGES = sorted(path for path in ARTICLES.glob("*.html") if ".expected" not in path.name)

NGINX = """
load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;
daemon off; user USER; pid nginx.pid; worker_rlimit_nofile 20000;
events { worker_connections 19000; }
http {
    access_log off; sendfile on; tcp_nopush on; keepalive_requests 1000000; open_file_cache max=11000;
    default_type "text/html; charset=utf-8";
    types { text/javascript js; application/json json; }
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    server {
        listen PORT backlog=4096; root site;
        location = /robots.txt { return 200 "User-agent: *\\nDisallow: /private/\\n"; }
        location /fast/ { try_files /page =404; }
        location /slow/ { echo_sleep 0.1; echo_exec /page; }
        location /rules/ { try_files /large =404; }
        location /huge/ { try_files /huge-page =404; }
    }
    server {
        listen SECURE ssl backlog=4096; root site; ssl_certificate server.pem; ssl_certificate_key server.key;
        ssl_protocols TLSv1.2 TLSv1.3; ssl_ecdh_curve X25519:prime256v1;
        location = /robots.txt { return 200 "User-agent: *\\nDisallow: /private/\\n"; }
        location /broad/ { try_files /packed =404; add_header Content-Encoding gzip; }
        location ~ ^/real/([0-9]+)/ { try_files /real/$1 =404; add_header Content-Encoding gzip; }
    }
}
"""


@dataclass
class Stage:
    folder: Path
    port: int
    secure_port: int
    environment: dict[str, str]
    services: dict[str, psutil.Process]
    #: What each contender's command starts with.
    launcher: tuple[str, ...] = ()

    def url(self, kind: str, number: int, hosts: int = 200) -> str:
        host = number % hosts
        if kind == "broad":
            # A hundred hosts take turns, and then the next hundred.
            host = number // (100 * PAGES_A_HOST) * 100 + number % 100
            return f"https://host-{host}.broad.test:{self.secure_port}/broad/{number}"
        if kind == "real":
            which = (number + number // hosts) % len(REAL_PAGES)
            return f"https://127.0.0.{host + 1}:{self.secure_port}/real/{which}/{number}"
        return f"http://127.0.{host // 250}.{host % 250 + 1}:{self.port}/{kind}/{number}"

    def start(self, command: list[str], **environment: str) -> psutil.Popen:
        command = [*self.launcher, *command]
        with open(self.folder / "log", "ab") as log:
            environment = self.environment | environment
            return psutil.Popen(
                command, cwd=self.folder, env=environment, stdout=log, stderr=log, stdin=subprocess.PIPE
            )

    def leveret(self, *arguments: str) -> str:
        command = [LEVERET, *arguments, "--log-level", "warn"]
        return subprocess.check_output(command, cwd=self.folder, env=self.environment, text=True)


def page(body: str, size: int) -> str:
    """Pads `body` with ordinary markup to `size` bytes."""
    filler = (
        '<div class="text"><p>Some <b>words</b> about tea &amp; cups, to give the page its usual weight.</p></div>\n'
    )
    head = f'<!doctype html><html><head><meta charset="utf-8"><title>{TITLE}</title></head><body>{body}'
    return head + filler * ((size - len(head)) // len(filler)) + "</body></html>"


def write_site(site: Path) -> None:
    (site / "links").mkdir(parents=True)
    (site / "page").write_text(page("", 17_000))
    rows = (f'<li class="row"><h2>Tea {row}</h2><span class="price">{row}.50</span></li>' for row in range(ROWS))
    (site / "large").write_text(page(f"<ul>{''.join(rows)}</ul>", 200_000))
    (site / "huge-page").write_text(page("", 32 * 1024 * 1024 - 100))
    (site / "real").mkdir()
    for number, path in enumerate(REAL_PAGES):
        (site / "real" / str(number)).write_bytes(gzip.compress(path.read_bytes(), 6))
    letters = "".join(random.Random(2).choices("etaoinshrdlu  ", k=14_000))
    (site / "packed").write_bytes(gzip.compress(page(letters, 40_000).encode()))
    chance = random.Random(1)
    for number in range(LINKED_PAGES):
        targets = [(number + 1) % LINKED_PAGES, *chance.sample(range(LINKED_PAGES), 49)]
        links = "".join(f'<a href="/links/{target}">Page {target}</a>\n' for target in targets)
        (site / "links" / str(number)).write_text(page(links, 17_000))


def write_certificates(folder: Path) -> None:
    """An authority, and its certificate for the 200 addresses and the broad crawl's names."""
    request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    names = ",".join(f"IP:127.0.0.{host}" for host in range(1, 201)) + ",DNS:*.broad.test"
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", f"subjectAltName={names}"]
    for name, more in {"ca": [], "server": [*signed, "-addext", "basicConstraints=CA:FALSE"]}.items():
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*request, *files, *more], cwd=folder, check=True, capture_output=True)


def listen(listener: socket.socket) -> int:
    """One socket answers for every address in 127.0.0.0/8, and for no other network. Returns its port."""
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    listener.bind(("0.0.0.0", 0))
    listener.listen(4096)
    listener.setblocking(False)
    return int(listener.getsockname()[1])


@contextmanager
def staged() -> Iterator[Stage]:
    scratch = tempfile.TemporaryDirectory(dir=BENCH.parent / "target")
    with scratch as name, socket.socket() as plain, socket.socket() as secure:
        folder, port, secure_port = Path(name), listen(plain), listen(secure)
        write_site(folder / "site")
        write_certificates(folder)
        settings = NGINX.replace("PORT", str(port)).replace("SECURE", str(secure_port))
        (folder / "nginx.conf").write_text(settings.replace("USER", getpass.getuser()))
        command = [shutil.which("nginx") or "/usr/sbin/nginx", "-e", "nginx.log", "-p", name, "-c", "nginx.conf"]
        sockets = [plain.fileno(), secure.fileno()]
        nginx = psutil.Popen(command, cwd=folder, env={"NGINX": f"{sockets[0]};{sockets[1]};"}, pass_fds=sockets)
        environment = os.environ | {"AMQP_URL": "", "REDIS_URL": "", "PYTHONPATH": f"{BENCH}/peers:{BENCH}"}
        stage = Stage(folder, port, secure_port, environment, {})
        try:
            urls = json.loads(stage.leveret("up", "--json"))
            stage.environment |= {"AMQP_URL": urls["amqp_url"], "REDIS_URL": urls["redis_url"]}
            redis, script = (int((folder / f".leveret/{one}-server.pid").read_text()) for one in ("redis", "rabbitmq"))
            broker = next(child for child in psutil.Process(script).children() if child.name().startswith("beam"))
            stage.services |= {"broker": broker, "redis": psutil.Process(redis), "nginx": nginx.children()[0]}
            yield stage
        finally:
            nginx.terminate()
            stage.leveret("down")


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)


def peak_megabytes(process: psutil.Process) -> float:
    """0 for a process that has ended."""
    try:
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    except OSError:
        return 0
    return next((int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith("VmHWM")), 0)
