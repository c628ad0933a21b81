//! What a worker makes of awkward answers.

use serde_json::{Value, json};

use crate::support::*;

/// Crawls the paths of host 0, and returns their records in that order.
fn crawl(rig: &Rig, site: &Site, paths: &[&str], options: &str) -> Vec<Value> {
    let seeds = rig.seeds(paths.iter().map(|path| site.url(0, path)));
    rig.ok(&format!("crawl seeds.txt {FAST} {options}"));
    let records = rig.records();
    seeds.iter().map(|url| records.iter().find(|record| record["url"] == *url).unwrap().clone()).collect()
}

#[test]
fn redirects_carry_cookies_and_raw_locations_up_to_a_limit() {
    let site = Site::new(1, |hit| match hit.path.as_str() {
        "/a" if hit.headers.get("cookie").is_none_or(|cookie| cookie != "seen=1") => {
            Reply::redirect("/a").header("Set-Cookie", "seen=1; Path=/")
        }
        "/loop" => Reply::redirect("/loop"),
        "/raw" => Reply::redirect("/café"),
        "/file" => Reply::redirect("file:///etc/hostname"),
        _ => Reply::page(),
    });
    let records = crawl(&Rig::shared(), &site, &["/a", "/loop", "/raw", "/file"], "");
    assert_eq!(
        records.iter().map(|record| record["reason"].clone()).collect::<Value>(),
        json!([null, "too_many_redirects", null, "http_302"])
    );
    assert_eq!(records[2]["final_url"], site.url(0, "/caf%C3%A9"));
    assert_eq!(site.paths().iter().filter(|path| *path == "/loop").count(), 11);
}

#[test]
fn keys_and_cookies_stay_behind_on_another_host_or_port() {
    let other_port = Site::plain(1);
    let elsewhere = other_port.url(0, "/port");
    let site = Site::new(2, move |hit| match hit.path.as_str() {
        "/to-host" => Reply::redirect(hit.url(1, "/host")).header("Set-Cookie", "set=1"),
        "/to-port" => Reply::redirect(&elsewhere).header("Set-Cookie", "set=1"),
        "/to-self" => Reply::redirect("/self").header("Set-Cookie", "set=1"),
        _ => Reply::page(),
    });
    let rig = Rig::shared();
    rig.write(
        "leveret.toml",
        "[hosts.\"127.0.0.1\"]\nheaders = { Authorization = \"Bearer t\" }\ncookies = { session = \"s\" }",
    );
    let task = |path| {
        json!({ "url": site.url(0, path), "method": "POST", "body": "a=1", "headers": { "X-Api-Key": "k" } })
            .to_string()
    };
    rig.seeds(["/to-host", "/to-port", "/to-self"].map(task));
    rig.ok(&format!("crawl seeds.txt {FAST} --header 'X-Team: t' --user-agent bot/1"));
    let hits = [site.pages(), other_port.pages()].concat();
    let sent = |path: &str| {
        let hit = hits.iter().find(|hit| hit.path == path).unwrap();
        let headers =
            ["user-agent", "x-api-key", "x-team", "authorization", "cookie"].map(|name| hit.headers.get(name));
        json!([hit.method, hit.body, headers])
    };
    let strangers = site.hits().into_iter().filter(|hit| hit.host == 1).chain(other_port.hits());
    assert!(
        strangers
            .flat_map(|hit| hit.headers.into_keys())
            .all(|name| !["x-team", "authorization", "cookie"].contains(&name.as_str()))
    );
    assert_eq!(sent("/to-host"), json!(["POST", "a=1", ["bot/1", "k", "t", "Bearer t", "session=s"]]));
    assert_eq!(sent("/self"), json!(["GET", "", ["bot/1", "k", "t", "Bearer t", "session=s; set=1"]]));
    assert_eq!([sent("/host"), sent("/port")], [(); 2].map(|()| json!(["GET", "", ["bot/1", null, null, null, null]])));
}

#[test]
fn endless_huge_and_cut_bodies_are_never_stored_as_fetched() {
    let bomb = gzip(&vec![b' '; 20_000_000]);
    let site = Site::new(1, move |hit| match (hit.path.as_str(), hit.nth) {
        ("/drip", _) => Reply { drip: true, ..Reply::page() },
        ("/bomb", _) => Reply::html(bomb.clone()).header("Content-Encoding", "gzip"),
        ("/huge", _) => Reply::html(vec![b' '; 3_000_000]),
        ("/cut", _) | ("/cut-once", 1) => Reply { cut: true, ..Reply::page() },
        ("/bad-gzip", _) => Reply::html(&gzip(b"<title>Cut short</title>")[..20]).header("Content-Encoding", "gzip"),
        ("/slow-down", 1) => Reply::status(408),
        _ => Reply::html(vec![b'x'; 1_500_000]),
    });
    let paths = ["/drip", "/bomb", "/huge", "/cut", "/cut-once", "/bad-gzip", "/slow-down"];
    let records = crawl(&Rig::shared(), &site, &paths, "--timeout 3s --max-body 2MB --retries 1");
    let ends: Value = records.iter().map(|record| json!([record["reason"], record["attempts"]])).collect();
    assert_eq!(
        ends,
        json!([
            ["timeout", 2],
            ["too_large", 1],
            ["too_large", 1],
            ["protocol", 2],
            [null, 2],
            ["protocol", 2],
            [null, 2]
        ])
    );
    assert_eq!(records[4]["body"].as_str().unwrap().len(), 1_500_000);
}

#[test]
fn bodies_are_decoded_as_a_browser_would() {
    let declared = |encoding: &'static encoding_rs::Encoding, title: &str| {
        Reply::html(encoding.encode(&format!("<meta charset={}><title>{title}</title>", encoding.name())).0)
    };
    let site = Site::new(1, move |hit| match hit.path.as_str() {
        "/bom" => Reply::of("text/html; charset=windows-1251", "\u{feff}<title>Привет &amp; é</title>"),
        "/gbk" => declared(encoding_rs::GBK, "你好"),
        "/sjis" => declared(encoding_rs::SHIFT_JIS, "こんにちは"),
        _ => Reply::of("image/png", b"\x89PNG\0\xff".as_slice()),
    });
    let records = crawl(&Rig::shared(), &site, &["/bom", "/gbk", "/sjis", "/png"], "");
    assert_eq!(
        records.iter().map(|record| record["title"].clone()).collect::<Value>(),
        json!(["Привет & é", "你好", "こんにちは", null])
    );
    assert!(records[1]["body"].as_str().unwrap().contains("你好"));
    assert_eq!(
        json!([records[3]["body"], records[3]["body_base64"], records[3]["bytes"]]),
        json!([null, "iVBORwD/", 6])
    );
}

#[test]
#[ignore = "needs ../shared/data"]
fn every_content_encoding_gives_the_same_page() {
    let folder = shared_data("compressed");
    let files = [
        ("/gzip", "gzip"),
        ("/br", "br"),
        ("/rawdeflate", "deflate"),
        ("/zlibdeflate", "deflate"),
        ("/gzip-deflate", "gzip, deflate"),
        ("/gzip-deflate-gzip", "gzip, deflate, gzip"),
        ("/zstd-static-content-size", "zstd"),
        ("/zstd-static-no-content-size", "zstd"),
        ("/zstd-streaming-no-content-size", "zstd"),
    ];
    let site = Site::new(1, move |hit| {
        let coding = files.iter().find(|(path, _)| *path == hit.path).unwrap().1;
        Reply::html(std::fs::read(folder.join(format!("html-{}.bin", &hit.path[1..]))).unwrap())
            .header("Content-Encoding", coding)
    });
    for record in crawl(&Rig::shared(), &site, &files.map(|(path, _)| path), "") {
        assert!(
            record["body"].as_str().unwrap().starts_with("<!DOCTYPE") && record["title"].is_string(),
            "{}",
            record["url"]
        );
    }
}

#[test]
fn https_speaks_http2_and_refuses_an_unknown_authority() {
    let rig = Rig::bare();
    let Some((_nginx, port)) = tls::nginx(&rig, "return 200 $server_protocol;") else { return };
    let line = format!("try https://localhost:{port}/ --allow-private --json");
    assert_eq!(rig.ok(&format!("{line} --ca-file ca.pem")).json()["body"], "HTTP/2.0");
    assert_eq!(rig.run(&line).expect(1).json()["reason"], "tls");
}

#[test]
fn proxies_take_turns_and_a_dead_one_costs_no_attempt() {
    let (rig, site, [http, socks, dead]) = (Rig::shared(), Site::plain(6), [(); 3].map(|()| free_port()));
    let (Some(tinyproxy), Some(microsocks)) = (tool("tinyproxy"), tool("microsocks")) else { return };
    rig.write(
        "proxy.conf",
        format!("Port {http}\nListen 127.0.0.1\nBasicAuth user secret\nMaxClients 100\nTimeout 60\n"),
    );
    let _http = Process::spawn(&mut rig.program(tinyproxy, "-d -c proxy.conf"));
    let _socks = Process::spawn(&mut rig.program(microsocks, &format!("-i 127.0.0.1 -p {socks} -u user -P secret")));
    [http, socks].into_iter().for_each(await_port);
    let working =
        format!("--proxy http://user:secret@127.0.0.1:{http} --proxy socks5h://user:secret@127.0.0.1:{socks}");
    rig.seeds(site.urls(60));

    let wrong = format!("--proxy 127.0.0.1:{dead} --proxy socks5://user:wrong@127.0.0.1:{socks}");
    let ended = rig
        .ok(&format!("crawl seeds.txt {FAST} {working} {wrong}"))
        .says(&format!("127.0.0.1:{dead} cannot be reached"));
    assert!(!ended.says("wants another password").log.contains("secret"));
    assert_eq!(column(&rig.ok("export").lines(), "attempts"), ["1"; 60]);
    let by_http = |hit: &Hit| hit.headers.contains_key("via");
    assert!(site.pages().iter().any(by_http) && !site.pages().iter().all(by_http));

    rig.ok(&format!("crawl seeds.txt --fresh {FAST} {working} --proxy-mode sticky"));
    let second = &site.pages()[60..];
    assert!(
        second.iter().all(|one| second.iter().all(|other| one.host != other.host || by_http(one) == by_http(other)))
    );
    let guarded = rig.run(&format!("try http://localhost:{}/ {working} --json", site.port));
    assert_eq!(guarded.json()["reason"], "private_address");
}
