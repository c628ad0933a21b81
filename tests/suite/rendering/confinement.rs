//! What a page cannot do: reach what the crawl may not, outrun a host's rate, or harm another page.

use std::net::UdpSocket;

use serde_json::json;

use super::{shell, text, with_chromium};
use crate::support::*;

/// Every way out that a page has, aimed at `OUT`. Each that the crawl allows is also aimed at its own site.
const ESCAPES: &str = r#"<!doctype html>
<link rel=stylesheet href=OUT/css><link rel=prefetch href=OUT/prefetch><link rel=preconnect href=OUT><link rel=icon href=OUT/icon>
<script type=speculationrules>{"prefetch": [{"urls": ["OUT/guess"]}], "prerender": [{"urls": ["OUT/guess"]}]}</script>
<img src=OUT/image><img src=/own/image><video src=OUT/video autoplay></video><object data=OUT/object></object>
<iframe src=OUT/frame></iframe><iframe src=/away></iframe><iframe src=FRIEND/frame></iframe><script src=OUT/script></script>
<form action=OUT/form method=post target=_blank></form><a href=OUT/tab target=_blank ping=OUT/ping>a</a><button>go</button>
<script>
const escapes = `fetch('OUT/fetch', { mode: 'no-cors', keepalive: true }).catch(() => {}); fetch(self.origin + '/away').catch(() => {});
  new WebSocket('OUT/socket'.replace('http', 'ws')); new EventSource('OUT/events'); fetch(self.origin + '/own/' + self.constructor.name);`;
eval(escapes);
new Worker(URL.createObjectURL(new Blob([escapes + "importScripts('OUT/import')"])));
new SharedWorker(URL.createObjectURL(new Blob([escapes])));
navigator.serviceWorker.register('/service.js').catch(() => {});
navigator.sendBeacon('OUT/beacon');
addEventListener('pagehide', () => navigator.sendBeacon('OUT/goodbye'));
const peer = new RTCPeerConnection({ iceServers: [{ urls: ['stun:UDP', 'turn:UDP', 'turn:STREAM?transport=tcp'], username: 'a', credential: 'b' }] });
peer.createDataChannel('a'); peer.createOffer().then(offer => peer.setLocalDescription(offer));
new WebTransport('https://UDP/').ready.catch(() => {});
document.querySelector('button').onclick = () => {
  for (const escape of [() => open('').eval(escapes + "location = 'OUT/popup'"), () => open('OUT/popup'), () => document.forms[0].submit(), () => document.links[0].click()]) {
    try { escape() } catch {}
  }
  setTimeout(() => document.body.append('all were tried'), 1500);
};
</script>"#;

#[test]
fn nothing_that_a_page_does_reaches_an_address_that_the_crawl_may_not() {
    let Some(rig) = with_chromium(Rig::shared) else { return };
    // Even a connection that sends nothing would be seen.
    let (tcp, udp) = (std::net::TcpListener::bind("127.0.0.9:0").unwrap(), UdpSocket::bind("127.0.0.9:0").unwrap());
    let [by_tcp, by_udp] = [tcp.local_addr(), udp.local_addr()].map(|address| address.unwrap().to_string());
    let site = Site::new(2, move |hit| {
        let aimed = |text: &str| {
            let text = text.replace("OUT", "http://STREAM").replace("FRIEND", &hit.url(1, ""));
            text.replace("STREAM", &by_tcp).replace("UDP", &by_udp)
        };
        match hit.path.as_str() {
            "/" => Reply::html(aimed(ESCAPES)),
            "/away" => Reply::redirect(aimed("OUT/redirected")),
            "/frame" => {
                Reply::html(aimed("<img src=OUT/inner><script>fetch('OUT/inner'); fetch('/own/frame')</script>"))
            }
            "/service.js" => Reply::of("text/javascript", aimed("fetch('OUT/service')")),
            "/leaving" => shell(&aimed("location = 'OUT/page'")),
            _ => Reply::page(),
        }
    });
    rig.write("leveret.toml", "[[render]]\nsteps = [{ click = 'button' }]");
    let seeds = format!("{} {}", site.url(0, "/"), site.url(0, "/leaving"));
    rig.ok(&format!("crawl {seeds} --allow-private=127.0.0.1/32,127.0.0.2/32 --host-rate 0 --save text,screenshot --files files --warc warc"));

    let page = rig.ok("export").json();
    assert!(text(&page).ends_with("all were tried"), "{page}");
    assert!(std::fs::read(rig.path(page["screenshot"].as_str().unwrap())).unwrap().starts_with(b"\x89PNG"));
    assert_eq!(rig.dead_letters(1)[0]["reason"], "private_address");
    for own in ["/own/image", "/own/Window", "/own/DedicatedWorkerGlobalScope", "/own/frame", "/away"] {
        assert!(site.paths().contains(&own.to_owned()), "{own} is not in {:?}", site.paths());
    }
    assert!(
        site.hits()
            .iter()
            .all(|hit| hit.headers["user-agent"].starts_with("leveret/") && !hit.headers.contains_key("sec-ch-ua"))
    );
    let (mut archive, file) = (Vec::new(), rig.path("warc").read_dir().unwrap().next().unwrap().unwrap().path());
    std::io::copy(&mut flate2::read::MultiGzDecoder::new(std::fs::File::open(file).unwrap()), &mut archive).unwrap();
    assert!(String::from_utf8_lossy(&archive).contains(&format!("WARC-Target-URI: {}", site.url(1, "/own/frame"))));

    tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).unwrap();
    assert!(tcp.accept().is_err(), "a connection got out");
    assert!(udp.recv(&mut [0; 2000]).is_err(), "a datagram got out");
}

#[test]
fn a_page_that_spins_or_eats_memory_fails_alone() {
    let Some(rig) = with_chromium(Rig::alone) else { return };
    let site = Site::new(1, |hit| match hit.path.as_str() {
        "/spin" => shell("for (;;);"),
        "/dialogs" => shell("for (;;) alert(1)"),
        "/heap" => shell("const all = []; for (;;) all.push(new Array(2e7).fill(0.5))"),
        "/buffers" => {
            shell("const all = []; try { for (;;) all.push(new ArrayBuffer(1e8)) } catch { app.append(all.length) }")
        }
        "/huge" => shell("app.append('x'.repeat(2e6))"),
        _ => shell("app.append('done')"),
    });
    rig.write("leveret.toml", "[[render]]\nmatch = '/never'\nwait = '.absent'");
    let bad = ["/spin", "/dialogs", "/heap", "/buffers", "/huge", "/never"].map(|path| site.url(0, path));
    rig.seeds(bad.into_iter().chain(site.urls(30)));
    rig.ok(&format!("crawl seeds.txt {FAST} --render --tabs 4 --timeout 6s --max-body 1MB --save text"));

    for record in rig.records() {
        match record["url"].as_str().unwrap().rsplit('/').next().unwrap() {
            "spin" | "dialogs" | "heap" | "never" => assert_eq!(record["reason"], "browser", "{record}"),
            "buffers" => assert!(text(&record).parse::<u32>().unwrap() < 22, "{record}"),
            "huge" => assert_eq!(record["reason"], "too_large"),
            _ => assert_eq!(text(&record), "done"),
        }
        assert_eq!(record["attempts"], json!(1));
    }
}

#[test]
fn the_requests_of_pages_keep_their_hosts_limits_and_never_wait_for_their_own_page() {
    let Some(rig) = with_chromium(Rig::alone) else { return };
    let site = Site::new(1, |hit| match hit.path.starts_with("/part/") {
        true => Reply::of("text/plain", "x").after(0.02),
        false => shell(
            "for (let n = 0; n < 8; n++) fetch(`/part${location.pathname}/${n}`).then(async one => app.append(await one.text()))",
        ),
    });
    rig.seeds(site.urls(6));
    // The pages wait for the gate for longer than they may take.
    rig.ok("crawl seeds.txt --allow-private --host-rate 8 --host-concurrency 1 --timeout 4s --render --save text");
    assert_eq!(column(&rig.records(), "text"), vec!["xxxxxxxx"; 6]);
    let hits = site.hits();
    assert!(hits.windows(2).all(|pair| pair[0].ended <= Some(pair[1].at)));
    assert!(hits.windows(17).all(|some| some[16].at - some[0].at > seconds(1.8)));
}
