use encoding_rs::{GBK, SHIFT_JIS, WINDOWS_1251};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn the_title_is_the_one_that_a_browser_shows() {
    let page = "<!-- <title>no</title> --><script>'<title>no</title>'</script><svg><title>no</title></svg>
        <TITLE lang='>'> Fish &amp;\n <b>chips </title><title>no</title>";
    assert_eq!(read(html(page), "").title.as_deref(), Some("Fish & <b>chips"));
    assert_eq!(read(html("<svg><title>icon</title></svg>"), "").title, None);
}

#[test]
fn the_mark_beats_the_header_which_beats_the_meta() {
    let title = |body: &[u8], header| read(Page { content_type: Some(header), ..html(body) }, "").title.unwrap();
    let cyrillic = "text/html; charset=windows-1251";
    assert_eq!(title("\u{feff}<title>чай</title>".as_bytes(), cyrillic), "чай");
    assert_eq!(title(&WINDOWS_1251.encode("<meta charset=gbk><title>чай</title>").0, cyrillic), "чай");
    assert_eq!(title(&GBK.encode("<title>绿茶</title><meta charset=gbk>").0, "text/html"), "绿茶");
    let wide: Vec<u8> = "\u{feff}<title>чай</title>".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(title(&wide, "text/html"), "чай");
    let undeclared = "これは日本語のページです。お茶を売っています。";
    assert_eq!(title(&SHIFT_JIS.encode(&format!("<title>{undeclared}</title>")).0, "text/html"), undeclared);
}

#[test]
fn text_is_what_a_reader_sees() {
    let page = "<title>t</title><style>p{}</style><h1>Tea &amp; <b>ca</b>ke</h1><!-- c --><script>x</script>
        <template>no</template><table><tr><td>a<td>b</table>1 < 2";
    assert_eq!(read(html(page), "").text.unwrap(), "Tea & cake\na b\n1 < 2");
}

#[test]
fn only_what_is_wanted_is_made_and_binary_is_not_text() {
    let (bare, _) = parse(&html("<a href=x>text</a>"), &Rules::default(), Wants::default());
    assert!(bare.body.is_none() && bare.text.is_none() && bare.links.is_empty() && bare.follow.is_empty());
    assert!(matches!(read(html("<p>é"), "").body, Some(BodyText::Own { start: 0 })));
    let rule = "[[extract]]\nfields.name = { select = 'h1', required = true }";
    let image = read(Page { content_type: Some("image/png"), ..html(b"\x89PNG") }, rule);
    assert!(image.body.is_none() && image.text.is_none() && image.items.is_empty());
}

#[test]
fn a_page_that_is_too_deep_to_read_whole_fails_and_needs_no_tree_for_its_links() {
    let page = format!("<h1>top</h1>{}{}<a href=end>end</a>", "<div>".repeat(100_000), "</b>".repeat(100_000));
    let fields = "fields = { a = 'h1', b = { select = 'div', type = 'html' }, c = 'body:has(a)', d = 'div ::text' }";
    let (parsed, failure) = parse(&html(&page), &rules(&format!("[[extract]]\n{fields}")), Wants::default());
    assert!(parsed.items.is_empty() && failure.unwrap().detail.contains("too deep"));
    assert_eq!(read(html(&page), "").follow[0].url.path(), "/dir/end");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_markup_gives_one_item_and_only_web_links(
        page in r#"(<|>|</|<!--|-->|"|'|=| |/|é|１|1|,|\.|-|&#|title|script|<a href=|<table>|<td rowspan=|<tr>|<meta charset=){0,40}"#,
    ) {
        let fields = "fields = { n = { select = '::text', type = 'number' }, t = { select = '*', type = 'table' } }";
        let parsed = read(html(&page), &format!("[[extract]]\n{fields}"));
        prop_assert_eq!(parsed.items.len(), 1);
        prop_assert!(parsed.links.iter().all(|link| link.starts_with("http")));
    }
}
