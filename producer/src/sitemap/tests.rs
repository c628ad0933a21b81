use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use flate2::Compression;
use flate2::write::GzEncoder;

use leveret_fetch::SiteOptions;

use super::*;

type Log = Arc<Mutex<Vec<String>>>;

/// Starts a site. `answer` gets the path and how often it was asked for before, and gives a status and a body.
fn serve(answer: impl Fn(&str, usize) -> (String, Vec<u8>) + Send + 'static) -> (String, Log) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (site, log) = (format!("http://{}", listener.local_addr().unwrap()), Log::default());
    let requests = log.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let mut requests = requests.lock().unwrap();
            let (status, body) = answer(path, requests.iter().filter(|earlier| *earlier == path).count());
            requests.push(path.to_owned());
            let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
            stream.write_all(&[head.into_bytes(), body].concat()).unwrap();
        }
    });
    (site, log)
}

fn ok(body: impl Into<Vec<u8>>) -> (String, Vec<u8>) {
    ("200 OK".to_owned(), body.into())
}

fn bare(status: &str) -> (String, Vec<u8>) {
    (status.to_owned(), Vec::new())
}

fn index(children: &[&str]) -> String {
    let children: String = children.iter().map(|child| format!("<sitemap><loc>{child}</loc></sitemap>")).collect();
    format!("<sitemapindex>{children}</sitemapindex>")
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Each page or message, and then the error if there is one.
fn walked(start: &str, allowed: &str, proxy: Option<&str>) -> Vec<String> {
    #[derive(clap::Parser)]
    struct Command {
        #[command(flatten)]
        site: SiteOptions,
    }
    let options = ["".to_owned(), "--host-rate=0".to_owned(), format!("--allow-private={allowed}")];
    let Command { site } =
        clap::Parser::parse_from(options.into_iter().chain(proxy.map(|proxy| format!("--proxy={proxy}"))));
    let mut downloader = Downloader::new(&site, &Default::default()).unwrap();
    let mut found = Vec::new();
    let result = walk(start, &mut downloader, tokio::runtime::Runtime::new().unwrap().handle(), &mut |_, entry| {
        found.push(match entry {
            SeedLine::Task { task, .. } => task.url,
            SeedLine::Invalid { line, cause } => format!("{line}: {cause}"),
        });
        ControlFlow::Continue(())
    });
    found.extend(result.err().map(|error| format!("{error:#}")));
    found
}

/// Reads one document and fetches nothing.
fn links(bytes: &[u8]) -> Vec<String> {
    let mut found = Vec::new();
    let result = document::read(bytes, &mut |link, line| {
        found.push(match link.unwrap() {
            Link::Page(text, _) => format!("{line} page {}", resolve(text, None).unwrap().1),
            Link::Sitemap(text) => format!("{line} sitemap {}", resolve(text, None).unwrap().1),
        });
        ControlFlow::Continue(())
    });
    found.extend(result.err().map(|error| error.to_string()));
    found
}

#[track_caller]
fn check(found: Vec<String>, parts: &[&str]) {
    assert!(
        found.len() == parts.len() && found.iter().zip(parts).all(|(found, part)| found.contains(part)),
        "{found:#?}"
    );
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_public_samples_give_their_links() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/sitemaps");
    for (name, count, last) in [
        ("atom.xml", 1, "page http://example.org/2003/12/13/atom03"),
        ("sitemap-with-bom.txt", 2, "/page2.html"),
        ("sitemap.badns.xml", 2, "page http://www.example.com/2"),
        ("sitemap.index.xml", 15, "sitemap https://example.com/sitemap.jss?portalCode=10570&lang=en"),
        ("sitemap.ns.xml", 2, "page http://www.example.com/2"),
        ("sitemap.txt", 2, "/page2.html"),
        ("sitemap.txt.gz", 5, "item=83&desc=vacation_usa"),
        ("xmlSitemap.gz", 5, "item=83&desc=vacation_usa"),
        ("extension/hebdenbridgetimes-articles-sitemap.xml", 74, "page http"),
        ("extension/pagemaps-sitemap.xml", 2, "page http"),
        ("extension/shinpaideshou-news-sitemap.xml", 3, "page http"),
        ("extension/sitemap-images.xml", 1, ".html"),
        ("extension/sitemap-links.xml", 3, "/schweiz-deutsch/"),
        ("extension/sitemap-mobile.xml", 3, "/no-mobile/"),
        ("extension/sitemap-news.xml", 2, "/empty_news_name.html"),
        ("extension/sitemap-videos-tvshow.xml", 1, "page http"),
        ("extension/sitemap-videos.xml", 3, "landing_page-3.html"),
    ] {
        let found = links(&std::fs::read(folder.join(name)).unwrap());
        assert!(found.len() == count && found[count - 1].contains(last), "{name}: {found:#?}");
    }
}

#[test]
fn xml_is_read_as_sites_write_it() {
    let sitemap = b"\n<urlset><url><image:loc>http://a.example/i</image:loc><t>\xe9</t>\n\
        <loc><![CDATA[http://a.example/?a&b]]>&amp;c&#61;1&d</loc></url><url/></urlset>";
    assert_eq!(links(sitemap), ["3 page http://a.example/?a&b&c=1&d"]);
    let rss = b"<rss><channel><link>http://a.example/</link><image><url>http://a.example/i</url></image>\
        <item><atom:link href='http://a.example/x'/><link>http://a.example/1</link></item></channel></rss>";
    assert_eq!(links(rss), ["1 page http://a.example/1"]);
}

#[test]
fn what_is_no_whole_sitemap_says_so() {
    check(links(b"<urlset><url><loc>http://a.example/1</loc></url><url><loc>http://a.ex"), &["/1", "cut short"]);
    check(links(b"<!DOCTYPE html><html></html>"), &["<html>"]);
    check(links(b"Not found"), &["neither XML"]);
    check(links(format!("<urlset>{}", "x".repeat(5 << 20)).as_bytes()), &["4 MiB"]);
    check(links(format!("<urlset>{}", "<a>".repeat(300)).as_bytes()), &["too deep"]);
}

#[test]
fn a_site_is_walked_through_cycles_and_failures() {
    let (site, log) = serve(|path, earlier| match (path, earlier) {
        ("/robots.txt", _) => ok("User-agent: *\r\nSITEMAP: /index.xml # all\r\n"),
        ("/index.xml", _) => ok(index(&["/index.xml", "file:///a.xml", "/gone", "/down", "/moved", "/busy"])),
        ("/moved", _) => bare("302 Found\r\nLocation: /a.xml.gz"),
        ("/a.xml.gz", _) => ok(gzip(&gzip(b"<urlset><url><loc>/one</loc></url></urlset>"))),
        ("/busy", 0) | ("/down", _) => bare("503 Busy\r\nRetry-After: 0"),
        ("/busy", _) => ok("http://a.example/two"),
        _ => bare("404 Not Found"),
    });
    let parts = ["1: `file:", "0: the server answered 404", "failed 4 times", &format!("{site}/one"), "/two"];
    check(walked(&site, "127.0.0.1", None), &parts);
    assert_eq!(log.lock().unwrap().iter().filter(|path| matches!(&path[..], "/index.xml" | "/gone")).count(), 2);
}

#[test]
fn a_site_with_no_robots_txt_has_the_usual_sitemap() {
    let (site, _) = serve(|path, _| if path == "/sitemap.xml" { ok("http://a.example/") } else { bare("404 No") });
    assert_eq!(walked(&site, "127.0.0.1", None), ["http://a.example/"]);
    check(walked(&format!("{site}/other.xml"), "127.0.0.1", None), &["other.xml: the server answered 404"]);
}

#[test]
fn endless_indexes_end() {
    let (site, log) = serve(|path, _| ok(index(&[&format!("{path}x")])));
    check(walked(&format!("{site}/x"), "127.0.0.1", None), &["5 levels"]);
    assert_eq!(log.lock().unwrap().len(), 6);
}

#[test]
fn the_guard_covers_literals_names_and_redirects() {
    let (site, log) = serve(|_, _| ok("http://a.example/"));
    let named = site.replace("127.0.0.1", "localhost");
    for (start, proxy) in [(&site, None), (&named, None), (&named, Some(site.as_str()))] {
        check(walked(start, "false", proxy), &["--allow-private"]);
    }
    assert!(log.lock().unwrap().is_empty());

    let refused = TcpListener::bind("127.0.0.2:0").unwrap();
    let status = format!("302 Found\r\nLocation: http://{}/", refused.local_addr().unwrap());
    let (site, _) = serve(move |_, _| bare(&status));
    check(walked(&format!("{site}/s.xml"), "127.0.0.1", None), &["--allow-private=127.0.0.2"]);
}

#[test]
fn a_proxy_carries_the_request() {
    let (site, direct) = serve(|_, _| bare("404 No"));
    let (proxy, log) = serve(|_, _| ok("http://a.example/"));
    assert_eq!(walked(&format!("{site}/s.xml"), "127.0.0.1", Some(&proxy)), ["http://a.example/"]);
    assert_eq!(*log.lock().unwrap(), [format!("{site}/s.xml")]);
    assert!(direct.lock().unwrap().is_empty());
}
