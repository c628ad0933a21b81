//! Servers that only a browser tolerates, and TLS as people set it up.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::*;

const TRY: &str = "try --allow-private --ignore-robots --json";

/// Gives each connection to `serve`.
fn raw(serve: impl Fn(TcpStream) -> std::io::Result<()> + Send + Sync + 'static) -> u16 {
    let (port, serve) = (free_port(), Arc::new(serve));
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(stream));
        }
    });
    port
}

fn head(stream: impl Read) -> String {
    BufReader::new(stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .map(|line| line + "\n")
        .collect()
}

fn tls_server(rig: &Rig, protocol: &[u8]) -> Option<Arc<ServerConfig>> {
    tls::certificates(rig)?;
    let builder =
        ServerConfig::builder_with_provider(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider().into());
    let (chain, key) =
        (CertificateDer::from_pem_file(rig.path("server.pem")), PrivateKeyDer::from_pem_file(rig.path("server.key")));
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut config = builder.with_single_cert(vec![chain.unwrap()], key.unwrap()).unwrap();
    config.alpn_protocols = vec![protocol.to_vec()];
    Some(config.into())
}

#[test]
fn sloppy_http_gives_the_page() {
    let port = raw(|mut stream| {
        let head = head(&stream);
        let ok = |headers: &str, body: &[u8]| {
            [format!("HTTP/1.1 200 OK\r\n{headers}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
        };
        let packed = gzip(b"<title>Whole</title>");
        let answer = match head.split(' ').nth(1).unwrap_or_default() {
            _ if !head.contains("\nHost: ") || head.starts_with("POST") && !head.contains("\nContent-Length: 0\n") => {
                b"HTTP/1.0 400 No\r\n\r\n".to_vec()
            }
            "/old" => b"HTTP/1.1 301 Moved\r\nLocation: /new\r\nContent-Length: 0\r\n\r\n".to_vec(),
            "/no-trailer" => ok("Content-Encoding: gzip\r\n", &packed[..packed.len() - 8]),
            "/cut" => ok("Content-Encoding: gzip\r\n", &packed[..packed.len() - 12]),
            "/cookies" => ok(&"Set-Cookie: a=1\r\n".repeat(120), b"<title>Whole</title>"),
            _ => ok("", b"<title>Whole</title>"),
        };
        stream.write_all(&answer)?;
        // It never says that it will close, and does so only when the next request has come.
        stream.read(&mut [0]).map(drop)
    });
    let (rig, url) = (Rig::bare(), |path: &str| format!("http://127.0.0.1:{port}{path}"));
    for task in
        [url("/old"), url("/no-trailer"), url("/cookies"), json!({ "url": url("/"), "method": "POST" }).to_string()]
    {
        let record = rig.ok(&format!("{TRY} '{task}'")).json();
        assert_eq!((&record["title"], &record["attempts"]), (&json!("Whole"), &json!(1)), "{task}");
    }
    assert_eq!(rig.run(&format!("{TRY} {}", url("/cut"))).expect(1).json()["reason"], "protocol");
}

#[test]
fn a_connection_serves_many_requests_and_what_follows_an_answer_is_never_the_next_one() {
    let connections = Arc::<AtomicUsize>::default();
    let counted = connections.clone();
    let port = raw(move |mut stream| {
        counted.fetch_add(1, SeqCst);
        let ok = |title: &str| {
            format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n<title>{title}</title>", title.len() + 15)
        };
        while let Some(path) = head(&stream).split(' ').nth(1) {
            let answer = match path {
                "/forging" => ok(path) + &ok("forged"),
                "/hinting" => format!("HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n{}", ok(path)),
                "/chunked" => "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n17\r\n<title>/chunked</title>\r\n0\r\nA: b\r\n\r\n".into(),
                _ => ok(path),
            };
            stream.write_all(answer.as_bytes())?;
        }
        Ok(())
    });
    let (rig, paths) = (Rig::shared(), ["/hinting", "/chunked", "/plain", "/forging", "/after", "/last"]);
    rig.seeds(paths.map(|path| format!("http://127.0.0.1:{port}{path}")));
    rig.ok(&format!("crawl seeds.txt {FAST} --ignore-robots --concurrency 1"));
    let records = rig.ok("export").lines();
    assert_eq!(column(&records, "title"), sorted(paths.map(String::from)));
    assert!(records.iter().all(|record| record["url"].as_str().unwrap().ends_with(record["title"].as_str().unwrap())));
    assert_eq!(connections.load(SeqCst), 2);
}

#[test]
fn https_without_a_goodbye_is_whole_unless_its_length_says_otherwise() {
    let rig = Rig::bare();
    let Some(config) = tls_server(&rig, b"http/1.1") else { return };
    let port = raw(move |stream| {
        let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
        let length = if head(&mut stream).starts_with("GET /short") { "Content-Length: 99\r\n" } else { "" };
        write!(stream, "HTTP/1.1 200 OK\r\n{length}\r\n<title>Whole</title>").and_then(|()| stream.flush())
    });
    assert_eq!(rig.ok(&format!("{TRY} https://localhost:{port}/ --ca-file ca.pem")).json()["title"], "Whole");
    assert_eq!(rig.run(&format!("{TRY} https://localhost:{port}/short --ca-file ca.pem")).json()["reason"], "protocol");
}

#[test]
fn http2_may_refuse_a_stream_and_send_large_headers_and_needs_one_connection() {
    let (rig, port, streams) = (Rig::shared(), free_port(), Arc::<AtomicUsize>::default());
    let Some(config) = tls_server(&rig, b"h2") else { return };
    let connections = Arc::<AtomicUsize>::default();
    let accepted = connections.clone();
    let (listener, counted) =
        (RUNTIME.block_on(tokio::net::TcpListener::bind(("127.0.0.1", port))).unwrap(), streams.clone());
    RUNTIME.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            accepted.fetch_add(1, SeqCst);
            let (tls, streams) = (tokio_rustls::TlsAcceptor::from(config.clone()), counted.clone());
            tokio::spawn(async move {
                let mut connection = h2::server::handshake(tls.accept(stream).await.ok()?).await.ok()?;
                while let Some(Ok((_, mut respond))) = connection.accept().await {
                    if streams.fetch_add(1, SeqCst) < 2 {
                        respond.send_reset(h2::Reason::REFUSED_STREAM);
                        continue;
                    }
                    let large = (0..8).fold(http::Response::builder(), |head, _| head.header("link", "x".repeat(4096)));
                    respond
                        .send_response(large.body(()).ok()?, false)
                        .ok()?
                        .send_data("<title>Whole</title>".into(), true)
                        .ok()?;
                }
                Some(())
            });
        }
    });
    let task = json!({ "url": format!("https://localhost:{port}/"), "method": "POST", "body": "b" });
    let record = rig.ok(&format!("{TRY} '{task}' --ca-file ca.pem")).json();
    assert_eq!((&record["title"], &record["attempts"], streams.load(SeqCst)), (&json!("Whole"), &json!(1), 3));

    let before = connections.load(SeqCst);
    rig.seeds((0..40).map(|page| format!("https://localhost:{port}/{page}")));
    rig.ok(&format!("crawl seeds.txt {FAST} --ca-file ca.pem"));
    assert_eq!((rig.ok("export").lines().len(), connections.load(SeqCst) - before), (40, 1));
}

#[test]
fn the_second_address_is_used_when_the_first_never_answers() {
    let (rig, site) = (Rig::bare(), Site::plain(1));
    // A listener whose queue is full lets further connections hang.
    let (_runtime, socket) = (RUNTIME.enter(), tokio::net::TcpSocket::new_v4().unwrap());
    let silent = ([127, 0, 0, 2], site.port).into();
    let _listener = socket.bind(silent).and_then(|()| socket.listen(0)).unwrap();
    let _waiting: Vec<_> =
        std::iter::repeat_with(|| TcpStream::connect_timeout(&silent, seconds(0.2))).map_while(Result::ok).collect();
    rig.write("leveret.toml", "[hosts.'two.example']\naddress = ['127.0.0.2', '127.0.0.1']");
    let record = rig.ok(&format!("{TRY} http://two.example:{}/", site.port)).json();
    assert!(record["elapsed_ms"].as_u64() > Some(1000), "the first address did answer: {record}");
}

#[test]
fn nginx_with_a_self_signed_certificate_client_certificates_and_old_ciphers() {
    let (rig, [own, old, mutual]) = (Rig::bare(), [(); 3].map(|()| free_port()));
    let Some(openssl) = tool("openssl") else { return };
    let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout own.key -out own.pem";
    Process::spawn(&mut rig.program(openssl, request)).wait().expect(0);
    let server = |port: u16, name: &str, more: &str| {
        format!(
            "}} server {{ listen 127.0.0.1:{port} ssl; ssl_certificate {name}.pem; ssl_certificate_key {name}.key; {more} return 200 whole;"
        )
    };
    let servers = server(own, "own", "")
        + &server(old, "own", "ssl_protocols TLSv1.2; ssl_ciphers AES128-SHA:AES256-GCM-SHA384:ECDHE-RSA-AES128-SHA;")
        + &server(mutual, "server", "ssl_client_certificate ca.pem; ssl_verify_client on;");
    let Some(_nginx) = tls::nginx(&rig, &servers) else { return };
    [own, old, mutual].into_iter().for_each(await_port);
    let tried = |line: &str| -> Value { rig.run(&format!("{TRY} {line}")).json() };
    assert_eq!(tried(&format!("https://localhost:{own}/ --ca-file own.pem"))["body"], "whole");
    for (line, remedy) in [
        (format!("https://localhost:{own}/"), "--ca-file"),
        (format!("https://localhost:{mutual}/"), "intermediate certificate; give that with --ca-file"),
        (format!("https://other.localhost:{own}/ --ca-file own.pem"), "not valid for name"),
        (format!("https://localhost:{old}/ --ca-file own.pem"), "only old ciphers"),
    ] {
        let record = tried(&line);
        assert!(record["reason"] == "tls" && record["detail"].as_str().unwrap().contains(remedy), "{record}");
    }

    let mutual = format!("https://localhost:{mutual}/ --ca-file ca.pem");
    assert_eq!(tried(&mutual)["reason"], "http_400");
    assert_eq!(tried(&format!("{mutual} --client-cert server.pem --client-key server.key"))["body"], "whole");
    rig.run(&format!("{TRY} {mutual} --client-cert server.pem --client-key own.key")).expect(2).says("does not fit");
    rig.write("both.pem", rig.read("server.pem") + &rig.read("server.key"));
    rig.write("leveret.toml", "[hosts.localhost]\nclient_cert = 'both.pem'");
    assert_eq!(
        (&tried(&mutual)["body"], &tried(&mutual.replace("localhost", "127.0.0.1"))["reason"]),
        (&json!("whole"), &json!("http_400"))
    );
}

#[test]
fn warcio_decodes_every_record() {
    let site = Site::new(1, |hit| match hit.path.as_str() {
        "/zstd" => Reply::html(zstd::bulk::compress(b"whole", 1).unwrap()).header("Content-Encoding", "zstd"),
        "/twice" => Reply::html(gzip(&gzip(b"whole"))).header("Content-Encoding", "gzip, gzip"),
        "/gzip" => Reply::html(gzip(b"whole")).header("Content-Encoding", "gzip"),
        "/cut" => Reply { status: 404, cut: true, ..Reply::html("who") },
        _ => Reply::html("whole").after(0.05),
    });
    let (rig, post) = (
        Rig::shared(),
        json!({ "url": site.url(0, "/post"), "method": "POST", "body": "a=1", "headers": { "Content-Type": "text/plain" } }),
    );
    rig.seeds(["/zstd", "/twice", "/gzip", "/cut"].map(|path| site.url(0, path)).into_iter().chain([post.to_string()]));
    rig.ok(&format!("crawl seeds.txt {FAST} --warc warc"));
    let Some(python) = python() else { return };
    rig.write(
        "read.py",
        "import glob, warcio\nfor one in warcio.ArchiveIterator(open(glob.glob('warc/*')[0], 'rb'), check_digests='raise'):\n  \
           head, body = one.rec_headers, one.content_stream().read().decode()\n  \
           if one.rec_type == 'response': date, page = head['WARC-Date'], (body, head.get('WARC-Truncated'))\n  \
           if one.rec_type == 'request': print(head['WARC-Target-URI'].split('/')[3], *page, date == head['WARC-Date'], body, one.http_headers.get('Content-Length'))",
    );
    let read = Process::spawn(&mut rig.program(python, "read.py")).wait().expect(0).out;
    assert_eq!(
        sorted(read.lines().map(String::from)),
        [
            "cut who disconnect True  None",
            "gzip whole None True  None",
            "post whole None True a=1 3",
            "twice whole None True  None",
            "zstd whole None True  None"
        ]
    );
}

#[test]
fn nginx_over_http2_takes_a_host_header_an_upgrade_and_an_odd_name() {
    let rig = Rig::bare();
    let server = "default_type text/plain; location /upgrade { add_header Upgrade h2,h2c; return 200 whole; } location / { return 200 \"$host $http_cookie\"; }";
    let Some((_nginx, port)) = tls::nginx(&rig, server) else { return };
    rig.write("cookies.txt", format!("localhost:{port}\tFALSE\t/\tFALSE\t0\tsid\t1\n"));
    let with_host =
        |host: &str| json!({ "url": format!("https://localhost:{port}/"), "headers": { "Host": host } }).to_string();
    for (task, body) in [
        (with_host("other.example"), "other.example "),
        (with_host(&format!("localhost:{port}")), "localhost sid=1"),
        (format!("https://localhost:{port}/upgrade"), "whole"),
        (format!("https://a-.t.localhost:{port}/"), "a-.t.localhost "),
    ] {
        assert_eq!(rig.ok(&format!("{TRY} '{task}' --ca-file ca.pem --cookies cookies.txt")).json()["body"], body);
    }
}

#[test]
fn a_server_that_requires_http1_gets_it() {
    let rig = Rig::bare();
    let Some(mut config) = tls_server(&rig, b"h2") else { return };
    Arc::make_mut(&mut config).alpn_protocols.push(b"http/1.1".to_vec());
    let port = raw(move |stream| {
        stream.set_nonblocking(true)?;
        RUNTIME.block_on(async {
            let mut stream = tokio_rustls::TlsAcceptor::from(config.clone())
                .accept(tokio::net::TcpStream::from_std(stream)?)
                .await?;
            if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
                let mut connection = h2::server::handshake(stream).await.map_err(std::io::Error::other)?;
                while let Some(Ok((_, mut respond))) = connection.accept().await {
                    respond.send_reset(h2::Reason::HTTP_1_1_REQUIRED);
                }
                return Ok(());
            }
            tokio::io::AsyncReadExt::read_buf(&mut stream, &mut Vec::with_capacity(4096)).await?;
            tokio::io::AsyncWriteExt::write_all(&mut stream, b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwhole").await
        })
    });
    assert_eq!(rig.ok(&format!("{TRY} https://localhost:{port}/ --ca-file ca.pem")).json()["body"], "whole");
}

#[test]
fn a_gzip_stream_that_is_whole_is_the_page_whatever_its_length_says() {
    let (page, rig) = ("word ".repeat(2000), Rig::bare());
    let packed = gzip(page.as_bytes());
    let port = raw(move |mut stream| {
        let sent = if head(&stream).starts_with("GET /cut") { packed.len() - 9 } else { packed.len() };
        stream.write_all(
            &[b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 10000\r\n\r\n", &packed[..sent]].concat(),
        )
    });
    assert_eq!(rig.ok(&format!("{TRY} http://127.0.0.1:{port}/")).json()["body"], page);
    assert_eq!(rig.run(&format!("{TRY} http://127.0.0.1:{port}/cut")).json()["reason"], "protocol");
}

#[test]
fn cookies_are_deleted_by_any_date_that_a_browser_reads_and_keep_their_bytes() {
    let port = raw(|mut stream| {
        let request: Vec<u8> = BufReader::new(&stream)
            .split(b'\n')
            .map_while(Result::ok)
            .take_while(|line| line.len() > 1)
            .flatten()
            .collect();
        let has = |text: &[u8]| request.windows(text.len()).any(|part| part == text);
        stream.write_all(match () {
            () if has(b"GET /set") => b"HTTP/1.1 302 \r\nLocation: /delete\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nSet-Cookie: name=Ren\xe9\r\n\r\n",
            () if has(b"GET /delete") => b"HTTP/1.1 302 \r\nLocation: /show\r\nSet-Cookie: a=x; Expires=Thu, 1 Jan 1970 00:00:00 UTC\r\n\
                Set-Cookie: b=x; expires=Thursday, 01-Jan-1970 00:00:01 GMT\r\n\r\n",
            () if has(b": name=Ren\xe9\r") => b"HTTP/1.1 200 OK\r\n\r\nwhole",
            () => b"HTTP/1.1 400 \r\n\r\n",
        })
    });
    for jar in ["", "--cookie-jar"] {
        assert_eq!(Rig::bare().ok(&format!("{TRY} http://127.0.0.1:{port}/set {jar}")).json()["body"], "whole");
    }
}

#[test]
fn a_refresh_is_read_in_its_pages_encoding() {
    let page = encoding_rs::WINDOWS_1251
        .encode("<meta charset=windows-1251><meta http-equiv=refresh content='0; url=/цена?к=да'>")
        .0;
    let site = Site::new(1, move |hit| if hit.path == "/" { Reply::html(page.clone()) } else { Reply::page() });
    Rig::bare().ok(&format!("{TRY} {}", site.url(0, "/")));
    assert_eq!(site.paths(), ["/", "/%D1%86%D0%B5%D0%BD%D0%B0?%EA=%E4%E0"]);
}

#[test]
fn a_rendered_page_may_post_any_bytes_with_any_header() {
    let script = "fetch('/api', {method: 'POST', body: new Uint8Array([0xED, 0xA0, 0x80]), headers: {'Host-Id': '7'}})";
    let site =
        Site::new(1, move |_| Reply::html(format!("<script>{script}.then(() => document.title = 'Sent')</script>")));
    let Some(_) = tool("chromium") else { return };
    assert_eq!(Rig::bare().ok(&format!("{TRY} {} --render always", site.url(0, "/"))).json()["title"], "Sent");
    let post = site.pages().into_iter().find(|hit| hit.method == "POST").unwrap();
    assert_eq!((post.body.as_str(), post.headers["host-id"].as_str()), ("\u{ed}\u{a0}\u{80}", "7"));
}
