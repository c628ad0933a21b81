use leveret_markup::markdown;
use serde_json::json;

use super::*;

fn written(page: &str) -> String {
    markdown(Tree::html(page, ROOM).root(), &|url| (!url.starts_with("javascript")).then(|| url.to_owned()), ROOM)
}

#[test]
fn each_kind_of_block_has_its_form() {
    let page = "<title>t</title><h2>A <i>b</i></h2><p>one<b> two </b><a href='/a b'>three</a><br>1. <a href=javascript:x>four</a> <code>a`b</code>
        <ol start=3><li>a<ul><li>b<li><p>c<p>d</ul><li>e</ol><blockquote><p>f<p>g</blockquote>
        <pre><code class=language-py>\nif a:\n    b\n</code></pre><a href=/card><h3>h</h3><img src=i.png alt='[x]'></a>
        <table><tr><th>k<th>v<tr><td>a|b<td><p>c<p>d</table><script>no</script><p hidden>no";
    let expected = "## A *b*\n\none **two** [three](/a%20b)\\\n1\\. four `` a`b ``\n\n3. a\n   - b\n   - c\n\n     d\n4. e\n\n> f\n>\n> g\n\n\
        ```py\nif a:\n    b\n```\n\n### [h](/card)\n\n[![\\[x\\]](i.png)](/card)\n\n| k | v |\n| --- | --- |\n| a\\|b | c d |";
    assert_eq!(written(page), expected);
    assert_eq!(
        written("<i>1</i><i>0</i><sup>2</sup> <b>Note:</b>text<p><span>1</span>. a"),
        "*10*^2 **Note**:text\n\n1\\. a"
    );
    assert_eq!(written("<table><tr><td rowspan=2>a<td>1<tr><td>2</table>"), "| a | 1 |\n| --- | --- |\n|  | 2 |");
}

fn letters(page: &str) -> String {
    Tree::html(page, ROOM).root().text().chars().filter(|c| !c.is_whitespace()).collect()
}

#[test]
fn text_stays_text_when_a_commonmark_parser_reads_it() {
    let mut chance = chance();
    let parts = [
        "*",
        "_",
        "a",
        " ",
        "#",
        "&lt;b>",
        "[",
        "](x)",
        "!",
        "`",
        "\\",
        "1.",
        "1",
        ".",
        "-",
        "&amp;",
        "amp;",
        "|",
        "~",
        "=",
        "<br>",
        "<p>",
        "<li>",
        "<h1>",
        "<a href=x>",
        "</a>",
        "<code>",
        "</code>",
        "<blockquote>",
        "<pre>",
        "\n",
        "<span>",
        "<table><tr><td>",
        "<td>",
        ":",
    ];
    let pages: Vec<String> = (0..cases(2000)).map(|_| (0..12).map(|_| pick(&mut chance, &parts)).collect()).collect();
    let Some(answers) = ask("commonmark", &pages.iter().map(|page| json!(written(page))).collect::<Vec<_>>()) else {
        return;
    };
    for (page, rendered) in pages.iter().zip(answers) {
        assert_eq!(letters(rendered.as_str().unwrap()), letters(page), "{page:?}\n{}", written(page));
    }
}
