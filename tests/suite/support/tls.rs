//! A private authority, and a certificate for localhost that it signed.

use super::{Process, Rig};

/// Writes `ca.pem`, `server.pem` and `server.key` in the rig's folder.
pub(crate) fn certificates(rig: &Rig) -> Option<()> {
    let openssl = super::tool("openssl")?;
    let new = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
    let server = "-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:localhost,DNS:*.t.localhost,IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for rest in [
        "-subj /CN=test-ca -keyout ca.key -out ca.pem",
        &format!("-subj /CN=localhost -keyout server.key -out server.pem {server}"),
    ] {
        Process::spawn(&mut rig.program(&openssl, &format!("{new} {rest}"))).wait().expect(0);
    }
    Some(())
}

/// Real nginx over TLS, for `localhost` and 127.0.0.1, with these lines in its `server` block.
pub(crate) fn nginx(rig: &Rig, server: &str) -> Option<(Process, u16)> {
    let (program, port) = (super::tool("nginx").zip(certificates(rig))?.0, super::free_port());
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;")).concat();
    rig.write(
        "nginx.conf",
        format!(
            "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; keepalive_requests 1000000; \
             {temporary} server {{ listen 127.0.0.1:{port} ssl http2; ssl_certificate server.pem; ssl_certificate_key server.key; {server} }} }}"
        ),
    );
    let nginx =
        Process::spawn(&mut rig.program(program, &format!("-e stderr -c nginx.conf -p {}", rig.path("").display())));
    super::await_port(port);
    Some((nginx, port))
}
