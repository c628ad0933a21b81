//! A private authority, and a certificate for localhost that it signed.

use super::{Process, Rig};

/// Writes `ca.pem`, `server.pem` and `server.key` in the rig's folder.
pub(crate) fn certificates(rig: &Rig) -> Option<()> {
    let openssl = super::tool("openssl")?;
    let new = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
    let server =
        "-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for rest in [
        "-subj /CN=test-ca -keyout ca.key -out ca.pem",
        &format!("-subj /CN=localhost -keyout server.key -out server.pem {server}"),
    ] {
        Process::spawn(&mut rig.program(&openssl, &format!("{new} {rest}"))).wait().expect(0);
    }
    Some(())
}
