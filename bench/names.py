"""A DNS server on loopback for the broad crawl, which only the contenders ask."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from stage import BROAD_HOSTS, Stage

#: The system's resolver asks only port 53, which is why this needs root.
ADDRESS = "127.0.53.53"
#: In a mount namespace of its own, so the machine's file is untouched.
WITH_RESOLVER = 'mount --bind resolv.conf /etc/resolv.conf && ulimit -n $(ulimit -Hn) && exec "$@"'


@contextmanager
def own_names(stage: Stage) -> Iterator[None]:
    hosts = (f"127.1.{host // 250}.{host % 250 + 1} host-{host}.broad.test\n" for host in range(BROAD_HOSTS))
    (stage.folder / "hosts").write_text("".join(hosts))
    (stage.folder / "resolv.conf").write_text(f"nameserver {ADDRESS}\n")
    options = "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/broad.test/ --bind-interfaces"
    own = [f"--addn-hosts={stage.folder}/hosts", f"--listen-address={ADDRESS}"]
    server = stage.start([shutil.which("dnsmasq") or "/usr/sbin/dnsmasq", *options.split(), *own])
    stage.services["dns"], stage.launcher = server, ("unshare", "--mount", "sh", "-c", WITH_RESOLVER, "sh")
    try:
        yield
    finally:
        stage.services.pop("dns").terminate()
        stage.launcher = ()
