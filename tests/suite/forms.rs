//! Login forms are posted as Chromium posts them.

use encoding_rs::{Encoding, SHIFT_JIS, UTF_8, WINDOWS_1251, WINDOWS_1252};
use fastrand::Rng;

use crate::support::browser::Browser;
use crate::support::*;

const FORMS: u64 = 60;
const USER: &str = "Анна é";
const PASSWORD: &str = "p w&=+%*~\"ж€";

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn control(random: &mut Rng) -> String {
    let control = pick(
        random,
        &[
            "<input type=hidden name=N value='V'>",
            "<input type=hidden name=_charset_>",
            "<input name=N value='V'>",
            "<input name=N value='V' disabled>",
            "<input name=N value='V' readonly>",
            "<input value='V'>",
            "<input type=email name=N value=' a@shop.example '>",
            "<input type=checkbox name=N>",
            "<input type=checkbox name=N checked>",
            "<input type=CHECKBOX name=N value='V' checked>",
            "<input type=radio name=r value=1 checked><input type=radio name=r value='V' checked>",
            "<input type=file name=N>",
            "<input type=reset name=N value='V'>",
            "<input type=button name=N value='V'>",
            "<button type=button name=N value='V'>Show</button>",
            "<select name=N><option disabled>No<option> two  words <option>Last</select>",
            "<select name=N><option>First<optgroup><option value='V' selected>Chosen</optgroup></select>",
            "<select name=N multiple><option selected>V<option>No<option selected value=3>Three</select>",
            "<select name=N size=3><option>Unchosen</select>",
            "<textarea name=N>\nV\nand more</textarea>",
            "<fieldset disabled><legend><input name=N value=kept></legend><input name=N value=lost></fieldset>",
            "<datalist><option value=1></datalist><output name=N>V</output>",
            "<input name=N value='V' form=other>",
            "<template><input name=N value='V'></template>",
        ],
    );
    let name = pick(random, &["a", "token", "'b c'", "имя", "'q\"t'", "list[]"]);
    let value = pick(random, &["", "1", "a b&amp;c=d", "é", "Привет", "日本", "one&#10;two", "&#x1F600;", "~*-._!()"]);
    control.replace("name=N", &format!("name={name}")).replace('V', value)
}

/// The page, and its type.
fn form(seed: u64) -> (Vec<u8>, String) {
    let random = &mut Rng::with_seed(seed);
    let encoding: &Encoding = [UTF_8, UTF_8, WINDOWS_1251, WINDOWS_1252, SHIFT_JIS][random.usize(..5)];
    let mut controls: Vec<String> = (0..random.usize(..7)).map(|_| control(random)).collect();
    let button = pick(
        random,
        &[
            "<button>Log in</button>",
            "<button name=go value=да>Log in</button><button name=cancel>Cancel</button>",
            "<input type=submit name=go value='Log in'>",
            "<input type=image name=go alt=Go>",
            "<input type=image alt=Go>",
            "<button formaction='/posted/by-button?к=1'>Log in</button>",
            "<button formenctype=multipart/form-data>Log in</button>",
        ],
    );
    controls.extend(["<input name=user>", "<input type=password name=password>", button].map(String::from));
    random.shuffle(&mut controls);
    let outside = match random.u8(..4) {
        0 => controls.remove(0).replace("<input ", "<input form=f ").replace("<button", "<button form=f"),
        _ => String::new(),
    };
    let start = format!(
        "<form id=f method={} {} {} {} novalidate>",
        pick(random, &["post", "POST"]),
        pick(random, &["action=/posted/here", "action='../posted/up?next=/é#part'", "action=''", ""]),
        pick(random, &["", "", "enctype=multipart/form-data", "enctype=text/plain", "enctype=nonsense"]),
        pick(random, &["", "", "", "accept-charset=utf-8", "accept-charset='nonsense windows-1251'"]),
    );
    let form = match random.u8(..3) {
        0 => format!("<table>{start}<tr><td>{}</td></tr></form></table>", controls.join("<td>")),
        _ => format!("{start}{}</form>", controls.concat()),
    };
    let (meta, kind) = match random.bool() {
        true => (format!("<meta charset={}>", encoding.name()), "text/html".to_owned()),
        false => (String::new(), format!("text/html; charset={}", encoding.name())),
    };
    let base = pick(random, &["", "", "<base href=/deep/er/>"]);
    let page = format!("<!doctype html>{meta}{base}<form id=other action=/search><input name=q></form>{outside}{form}");
    (encoding.encode(&page).0.into_owned(), kind)
}

#[test]
fn generated_login_forms_are_posted_as_chromium_posts_them() {
    let site = Site::new(1, |hit| match hit.path.as_str() {
        _ if hit.method == "POST" => Reply::page().header("Set-Cookie", "session=1; Path=/"),
        path if path.starts_with("/form/") => {
            let (page, kind) = form(hit.number() as u64);
            Reply::of(&kind, page)
        }
        _ => Reply::page(),
    });
    let rig = Rig::bare();
    let Some(browser) = Browser::start(&rig) else { return };
    let posts = || site.hits().into_iter().filter(|hit| hit.method == "POST").collect::<Vec<_>>();
    let last_post = |count: u64| {
        until("the form has been posted", || posts().len() as u64 >= count);
        let post = posts().pop().unwrap();
        let (kind, boundary) =
            post.headers["content-type"].split_once("; boundary=").unwrap_or((&post.headers["content-type"], "\0"));
        (post.path.clone(), kind.to_owned(), post.body.replace(boundary, "BOUNDARY"))
    };
    for seed in 0..FORMS {
        let url = site.url(0, format!("/form/{seed}"));
        browser.open(&url);
        browser.script(&format!("const fields = document.forms.f.elements; fields.user.value = {USER:?}; fields.password.value = {PASSWORD:?}"));
        browser.type_in("[type=password]", "\u{e007}");
        let chromiums = last_post(2 * seed + 1);
        browser.await_script("document.title == 'A page'");
        rig.write(
            "leveret.toml",
            format!(
                "[hosts.'127.0.0.1'.login]\nurl = '{url}'\nfields = {{ user = '{USER}', password = '{PASSWORD}' }}"
            ),
        );
        rig.ok(&format!("try {} --allow-private --host-rate 0", site.url(0, "/page")));
        assert_eq!(last_post(2 * seed + 2), chromiums, "{}", String::from_utf8_lossy(&form(seed).0));
    }
}
