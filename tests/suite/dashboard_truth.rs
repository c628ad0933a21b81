//! In real Chromium: the page says what is so, does what was confirmed, and leaves the reader in peace.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;
use serde_json::json;

use crate::dashboard::serve;
use crate::support::browser::Browser;
use crate::support::relay::Relay;
use crate::support::*;

fn fail(rig: &Rig, site: &Site, pages: std::ops::Range<usize>) {
    let total = rig.status()["failed"].as_u64().unwrap() + pages.len() as u64;
    rig.seeds(pages.map(|page| site.url(page % 20, format!("/{page}"))));
    rig.ok("enqueue seeds.txt");
    until("they have failed", || rig.status()["failed"] == total);
}

/// Waits until the page has been given a listing that was asked for after this call.
fn await_refresh(browser: &Browser) {
    browser.script("performance.clearResourceTimings()");
    browser.await_script(
        "performance.getEntriesByType('resource').filter(one => one.name.includes('api/failed')).length > 1",
    );
}

#[test]
fn while_letters_arrive_a_discard_a_click_a_selection_and_a_page_all_hold() {
    let (rig, site) = (Rig::shared(), Site::new(20, |_| Reply::status(404)));
    let Some(browser) = Browser::start(&rig) else { return };
    let (_worker, (_dashboard, port)) = (rig.worker(FAST), serve(&rig, ""));
    fail(&rig, &site, 0..5);
    browser.open(&format!("http://127.0.0.1:{port}/#failed"));
    browser.await_text("#discard", "Discard all 5");
    browser.click("#discard:enabled");
    fail(&rig, &site, 5..65);
    browser.await_text("#matched", "65 dead letters");
    browser.await_text("#confirm-title", "Discard 5 dead letters?");
    browser.click("#confirm-yes");
    browser.await_text("#outcome", "Discarded 5 dead letters.");
    assert_eq!(
        column(&rig.dead_letters(60), "url"),
        sorted((5..65).map(|page| site.url(page % 20, format!("/{page}"))))
    );
    browser.await_text("#matched", "60 dead letters");

    // New rows would push the one that is being pressed away from the pointer.
    let pressed = browser.script("return document.querySelector('summary .url').innerText");
    browser.hold("summary .url", || {
        fail(&rig, &site, 65..68);
        until("the dashboard has them", || http(port, "GET /api/failed", "").1.contains("\"total\":63"));
        await_refresh(&browser);
    });
    browser.await_text("details[open] .url", pressed.as_str().unwrap());
    browser.await_text("#matched", "63 dead letters");
    browser.script("getSelection().selectAllChildren(document.querySelector('details[open] .url'))");
    fail(&rig, &site, 68..130);
    browser.await_script(
        "[...document.querySelectorAll('summary .url')].filter(one => one.innerText.split('/')[3] >= 68).length === 50",
    );
    let kept = "[String(getSelection()), document.activeElement.querySelector('.url').innerText]";
    assert_eq!(browser.script(&format!("return {kept}")), json!([pressed, pressed]));

    browser.await_text("#matched", "125 dead letters");
    browser.click("#pager button:last-child");
    browser.await_text("#page", "51 to 100");
    let rows = "return [...document.querySelectorAll('summary .url')].map(one => one.innerText)";
    let page = browser.script(rows);
    fail(&rig, &site, 130..137);
    browser.await_text("#page", "58 to 107");
    assert_eq!(browser.script(rows), page);

    // The twentieth host is not among those that are listed at first.
    browser.type_in("#find-failed-host", "0.20");
    browser.await_script("document.querySelectorAll('#by-host .group').length === 1");
    browser.click("#by-host [title='127.0.0.20']");
    browser.await_text("#matched", "6 of 132");
    let link = browser.script("return location.href");
    browser.go("back");
    browser.await_text("#matched", "132 dead letters");
    browser.open("about:blank");
    browser.open(link.as_str().unwrap());
    browser.await_text("#matched", "6 of 132");
    assert_eq!(browser.script("return document.querySelector('#find-failed-host').value"), "0.20");
    browser.open(&format!("http://127.0.0.1:{port}/#look-up?url={}", site.url(19, "/19")));
    browser.go("refresh");
    browser.await_text("#history", "the server answered 404");
}

/// Passes each request on, and hangs up in the middle of the answer to a POST.
fn cutting_proxy(target: u16) -> u16 {
    let port = free_port();
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let pass = move |mut client: TcpStream| -> std::io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", target))?;
        let (mut requests, mut upstream) = (client.try_clone()?, server.try_clone()?);
        std::thread::spawn(move || std::io::copy(&mut requests, &mut upstream));
        let mut bytes = [0; 65_536];
        loop {
            let length = server.read(&mut bytes)?;
            let is_cut = length == 0 || bytes[..length].ends_with(b"{\"matched\":1}");
            client.write_all(&bytes[..length.saturating_sub(if is_cut { 3 } else { 0 })])?;
            if is_cut {
                return client.shutdown(std::net::Shutdown::Both);
            }
        }
    };
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|client| _ = std::thread::spawn(move || pass(client)))
    });
    port
}

#[test]
fn a_cut_reply_a_killed_worker_and_a_frozen_redis_are_shown_as_what_they_are() {
    let (mut rig, site) =
        (Rig::shared(), Site::new(20, |hit| if hit.number() == 0 { Reply::status(404) } else { Reply::page() }));
    let Some(browser) = Browser::start(&rig) else { return };
    let (worker, relay) =
        (rig.worker("--allow-private --host-rate 2 --lease-time 5s"), Relay::to(&rig.endpoints.redis_url));
    let direct = std::mem::replace(&mut rig.endpoints.redis_url, relay.url.clone());
    let (dashboard, port) = serve(&rig, "");
    rig.endpoints.redis_url = direct;
    fail(&rig, &site, 0..1);
    browser.open(&format!("http://127.0.0.1:{}/#failed", cutting_proxy(port)));
    browser.click("#discard:enabled");
    browser.click("#confirm-yes");
    browser.await_text("#outcome", "Unknown");
    browser.await_text("#letters", "Nothing is waiting for review");
    browser.await_text("#outcome", "Discard 1 dead letter. It may have happened");

    rig.seeds((1..2000).map(|page| site.url(0, format!("/{page}"))));
    rig.ok("enqueue seeds.txt");
    browser.click("a[href='#overview']");
    browser.await_script("parseFloat(document.querySelectorAll('.tile b')[3]?.innerText) > 0");
    worker.signal(Signal::KILL);
    browser.await_text("#workers", "last seen");
    let status = rig.status();
    assert_eq!(
        (&status["workers"], &status["rate"], &status["lost_workers"][0]["state"]),
        (&json!([]), &json!(0.0), &json!("lost"))
    );
    rig.ok("status").says("lost worker").says(status["lost_workers"][0]["last_seen"].as_str().unwrap());
    assert_eq!(browser.script("return document.querySelectorAll('.tile b')[3].innerText"), "0");

    let curves = "document.querySelectorAll('#chart-backlog .curve').length";
    let before = browser.script(&format!("return {curves}"));
    relay.freeze(true);
    browser.click("#pause");
    browser.await_text("#outcome", "Pending: Pause");
    browser.await_text("#state", "unknown");
    browser.await_text("#trouble", "These figures are from");
    browser.await_script("/Unknown, [^.]*: Pause/.test(document.querySelector('#outcome').innerText)");
    relay.freeze(false);
    browser.await_script(&format!("document.querySelector('#trouble').hidden && {curves} > {before}"));

    dashboard.signal(Signal::STOP);
    browser.await_text("#state", "unknown");
    browser.await_text("#trouble", "These figures are from");
}

#[test]
fn behind_nginx_with_tls_it_shows_the_first_minute_and_fits_a_phone() {
    let site = Site::new(12, |hit| match hit.path.as_str() {
        "/" => Reply::links(
            (0..600).map(|page| format!("/wiki/p{page}?action=edit")).chain(["http://other.example/".into()]),
        ),
        path if path.contains("exe") => Reply::status(404),
        _ => Reply::html("<h1>A tea with a long name, as the names of teas go</h1>"),
    });
    let rig = Rig::shared();
    let Some(browser) = Browser::start(&rig) else { return };
    rig.write("leveret.toml", "follow = true\n[[extract]]\nmatch = 'wiki'\nfields = { name = 'h1', price = '.wrong' }");
    let others = (1..12).flat_map(|host| (0..300 - host).map(move |page| (host, page)));
    let disguised = json!({ "url": site.url(0, "/\u{202e}fdp.exe"), "priority": 9 }).to_string();
    rig.seeds(
        [site.url(0, "/"), disguised].into_iter().chain(others.map(|(host, page)| site.url(host, format!("/{page}")))),
    );
    rig.ok("enqueue seeds.txt");
    let (_worker, (_dashboard, port)) = (rig.worker("--allow-private --host-rate 1"), serve(&rig, ""));
    let Some((_nginx, front)) =
        tls::nginx(&rig, &format!("location /crawl/ {{ proxy_pass http://127.0.0.1:{port}/; }}"))
    else {
        return;
    };
    browser.open(&format!("https://127.0.0.1:{front}/crawl/"));
    browser.await_text("#items", "A tea with a long name");
    browser.await_text("#items .pill", "empty");
    browser.await_text("#not-followed", "on other hosts");
    browser.click("#pause");
    browser.await_text("#outcome", "Paused.");
    browser.await_text("#workers", "paused");
    browser.click("[data-action=look-again]");
    browser.await_text("#patterns", "/wiki/*?action=edit");
    browser.await_text("#hosts", "10 of 12 hosts");
    browser.type_in("#find-host", "0.12");
    browser.await_script("document.querySelectorAll('#hosts tr').length === 2");

    browser.devtools(
        "Emulation.setDeviceMetricsOverride",
        json!({ "width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": false }),
    );
    let fits = "[...document.querySelectorAll('header *, section:not([hidden]) :is(td, dd, button, input, b, .url)')]\
                .every(one => one.getBoundingClientRect().right <= 390 && (one.tagName != 'TD' || one.checkVisibility()))";
    for size in [16, 32] {
        browser.devtools("Page.setFontSizes", json!({ "fontSizes": { "standard": size } }));
        browser.click("a[href='#overview']");
        browser.await_script(&format!("getComputedStyle(document.documentElement).fontSize == '{size}px' && {fits}"));
        browser.click("a[href='#failed']");
        browser.await_text("#letters", "/\\u{202e}fdp.exe");
        browser.await_script(fits);
    }
}
