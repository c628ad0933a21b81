//! What `[[render]]` rules do on a page, and when a page counts as ready.

use serde_json::json;

use super::{json, shell, text, tried, with_chromium};
use crate::support::*;

const CATALOGUE: &str = "
    app.innerHTML = '<button id=accept>OK</button><form hidden><input id=q></form><ul></ul><button class=more>More</button><p id=end>.</p><footer style=height:3000px></footer>';
    const form = document.forms[0], list = app.querySelector('ul'), more = app.querySelector('.more');
    let page = 0;
    const load = async () => {
        const rows = await (await fetch(`/api/products/${page++}`, { method: 'POST', body: q.value })).json();
        for (const row of rows) list.insertAdjacentHTML('beforeend', `<li class=product style='height:1000px'>${row}`);
        if (page == 3) more.remove(), new IntersectionObserver(([end]) => end.isIntersecting && page < 6 && load()).observe(end);
    };
    accept.onclick = () => form.hidden = false;
    form.onsubmit = event => (event.preventDefault(), load());
    more.onclick = load;";

#[test]
fn steps_reach_the_end_of_a_list_and_its_json_is_captured() {
    let Some(rig) = with_chromium(Rig::bare) else { return };
    let site = Site::new(1, |hit| match hit.path.starts_with("/api/") {
        true => json(json!([format!("{} {}", hit.body, hit.number())])),
        false => shell(CATALOGUE),
    });
    rig.write(
        "leveret.toml",
        r##"[[render]]
        match = "/catalogue"
        wait = ".product"
        steps = [{ click = "#accept" }, { fill = "#q", text = "té\"a" }, { press = "Enter" }, { click = "//button[.='More']", repeat = 50 }, { scroll = 100 }]
        capture = "/api/products"
        [[extract]]
        each = ".product"
        fields.name = "."
        "##,
    );
    let record = tried(&rig, &format!("--save screenshot {}", site.url(0, "/catalogue")));
    let names: Vec<_> = (0..6).map(|page| format!("té\"a {page}")).collect();
    assert_eq!(column(record["items"].as_array().unwrap(), "name"), names, "{record}");
    let last = json!({ "url": site.url(0, "/api/products/5"), "status": 200, "json": [names[5]] });
    assert_eq!((record["captured"].as_array().unwrap().len(), &record["captured"][5]), (6, &last));
    assert!(record["screenshot"].as_str().unwrap().starts_with("iVBORw0KGgo"));
    assert_eq!(tried(&rig, &site.url(0, "/other"))["rendered"], json!(null));
}

#[test]
fn a_page_is_taken_once_its_timers_workers_and_moves_are_over() {
    let Some(rig) = with_chromium(Rig::shared) else { return };
    let site = Site::with_robots(1, |hit| match hit.path.as_str() {
        "/robots.txt" => Reply::of("text/plain", "User-agent: *\nDisallow: /barred"),
        "/timer" => shell("setTimeout(() => app.append('done'), 1500)"),
        "/chain" => shell("setTimeout(() => setTimeout(() => app.append('done'), 1500), 1500)"),
        "/declared" => Reply::html("<div><template shadowrootmode=open>done</template></div>"),
        "/sandbox" => {
            Reply::html("done<script>document.write('!')</script>").header("Content-Security-Policy", "sandbox")
        }
        "/aborting" => shell(
            "function Event() {} fetch('/hang', { signal: AbortSignal.timeout(300) }).catch(() => app.append('done'))",
        ),
        "/hang" => Reply::page().after(600.0),
        "/slow" => shell("fetch('/late').then(answer => answer.text()).then(text => app.append(text))"),
        "/late" => Reply::of("text/plain", gzip(b"done")).header("Content-Encoding", "gzip").after(2.5),
        "/worker" => shell("new Worker('/worker.js').onmessage = message => app.append(message.data)"),
        "/worker.js" => Reply::of("text/javascript", "fetch('/late').then(answer => answer.text()).then(postMessage)"),
        "/module" => shell("import('/moved.js').then(module => app.append(module.word))"),
        "/moved.js" => Reply::redirect("/module.js"),
        "/module.js" => Reply::of("text/javascript", "export const word = 'done'"),
        "/polling" => shell("app.append('done'); setInterval(() => fetch('/poll'), 200)"),
        "/shadow" => shell("app.append('ne'); app.attachShadow({ mode: 'closed' }).innerHTML = 'do<slot></slot>'"),
        "/dialogs" => shell("alert(1); onbeforeunload = () => 'stay'; if (confirm('?')) app.append('done'); print()"),
        "/download" => shell("app.append('done'); location = '/file'; open('/file')"),
        "/file" => Reply::of("application/zip", "PK").header("Content-Disposition", "attachment"),
        "/challenge" if hit.headers.get("cookie").is_some_and(|cookie| cookie == "passed=1") => Reply::html("done"),
        "/challenge" => shell("document.cookie = 'passed=1'; location.reload()"),
        "/flaky" => shell("fetch('/flaky/data').then(answer => app.append(answer.ok ? 'done' : 'sorry'))"),
        "/flaky/data" => Reply::status(if hit.nth == 1 { 500 } else { 200 }),
        "/to-gone" => shell("location = '/gone'"),
        "/to-barred" => shell("location = '/barred'"),
        "/framing" => Reply::html("done<iframe src=/barred></iframe>"),
        "/loop" => shell("location.reload()"),
        path if path.starts_with("/traces") => shell(
            "app.append(document.cookie, localStorage.a ?? '', sessionStorage.a ?? '', name, 'done');
             document.cookie = localStorage.a = sessionStorage.a = name = 'a=1'",
        ),
        _ => Reply::status(404),
    });
    let good = "timer chain declared sandbox aborting slow worker module polling shadow dialogs download challenge flaky framing traces/1 traces/2 traces/3";
    rig.seeds(good.split(' ').chain(["to-gone", "to-barred", "loop"]).map(|name| site.url(0, format!("/{name}"))));
    rig.ok(&format!("crawl seeds.txt {FAST} --render --tabs 2 --save text"));

    for record in rig.records() {
        match record["url"].as_str().unwrap().rsplit('/').next().unwrap() {
            "to-gone" => assert_eq!(record["reason"], "http_404"),
            "to-barred" => assert_eq!([&record["outcome"], &record["reason"]], ["skipped", "robots"]),
            "loop" => assert_eq!(record["reason"], "too_many_redirects"),
            name => assert_eq!(
                (text(&record), &record["attempts"]),
                ("done", &json!(1 + u8::from(name == "flaky"))),
                "{name}"
            ),
        }
    }
    assert!(!site.paths().contains(&"/barred".to_owned()));
    assert_eq!(rig.status()["cut"], json!({}));
}

#[test]
fn a_link_keeps_the_encoding_of_its_page() {
    let Some(rig) = with_chromium(Rig::bare) else { return };
    let site = Site::new(1, |_| Reply::of("text/html; charset=windows-1251", b"<a href=/s?q=\xcf\xf0>\xcf\xf0</a>"));
    let record = tried(&rig, &format!("--follow --save text --render {}", site.url(0, "/")));
    assert_eq!((text(&record), &record["follow"][0]["url"]), ("Пр", &json!(site.url(0, "/s?q=%CF%F0"))));
}

#[test]
fn wrong_rules_and_a_missing_browser_are_named_at_the_start() {
    let rig = Rig::bare();
    for (settings, message) in [
        ("[[render]]\nwiat = 'a'", "did you mean `wait`"),
        ("[[render]]\nwait = 'a::text'", "use XPath"),
        ("[[render]]\nsteps = [{ press = 'Entre' }]", "did you mean `Enter`"),
        ("[[render]]\nsteps = [{ fill = '#q' }]", "needs `text`"),
        ("[[render]]\nsteps = ['click']", "a table for each step"),
        ("[[render]]\nsteps = [{ scroll = 2, repeat = 3 }]", "belongs to a `click`"),
        ("[[render]]\nsteps = [{ scroll = true }]", "whole number"),
        ("render = 'auto'\n[[render]]", "give it as --render"),
        ("[[follow]]\nrender = 'yes'", "\"always\""),
        ("[hosts.'a.example']\nrender = 'yes'", "\"always\""),
        ("browser = '/no/such'", "is no program"),
    ] {
        rig.write("leveret.toml", settings);
        rig.run("try data:,").expect(2).says(message);
    }
    rig.write("leveret.toml", "");
    Process::spawn(rig.command("worker --render auto").env("PATH", "")).wait().expect(2).says("apt install chromium");
    rig.write("page.html", "<script></script>");
    rig.run("try page.html --render --browser false").expect(1).says("does not start");
}
