//! Where comments and scripts end, and what a doctype says.

use std::cell::Cell;

use html5ever::tokenizer::{BufferQueue, Doctype, Token, TokenSink, TokenSinkResult, Tokenizer};
use memchr::{memchr_iter, memchr2_iter, memmem};

use crate::tags::{end_tag, starts_with_name};

/// The words of the comment that `html` starts with, and its whole length.
pub(super) fn comment(html: &str) -> (&str, usize) {
    let inside = &html["<!--".len()..];
    let closed = memchr_iter(b'>', inside.as_bytes()).find_map(|end| match &inside[..end] {
        "" | "-" => Some(("", end)),
        words => Some((words.strip_suffix("--").or_else(|| words.strip_suffix("--!"))?, end)),
    });
    let unclosed = || ["--!", "--", "-"].iter().find_map(|end| inside.strip_suffix(end)).unwrap_or(inside);
    closed.map_or_else(|| (unclosed(), html.len()), |(words, end)| (words, "<!-->".len() + end))
}

/// The length of a script. Within `<!--` and `-->`, it can write a whole `<script></script>` without ending itself.
pub(super) fn script(html: &[u8]) -> usize {
    let end = end_tag(html, b"script").unwrap_or(html.len());
    let Some(start) = memmem::find(&html[..end], b"<!--") else { return end };
    let (mut is_escaped, mut is_nested) = (false, false);
    for at in memchr2_iter(b'<', b'>', &html[start..]).map(|at| start + at) {
        match &html[at..] {
            [b'>', ..] if html[..at].ends_with(b"--") => (is_escaped, is_nested) = (false, false),
            [b'<', b'!', b'-', b'-', ..] => is_escaped = true,
            [b'<', b'/', rest @ ..] if starts_with_name(rest, b"script") && !is_nested => return at,
            [b'<', b'/', rest @ ..] if starts_with_name(rest, b"script") => is_nested = false,
            [b'<', rest @ ..] if starts_with_name(rest, b"script") => is_nested = is_escaped,
            _ => {}
        }
    }
    html.len()
}

/// A page has one, so html5ever's own tokenizer reads it.
pub(super) fn doctype(whole: &str) -> Doctype {
    struct Catcher(Cell<Doctype>);

    impl TokenSink for Catcher {
        type Handle = ();

        fn process_token(&self, token: Token, _line: u64) -> TokenSinkResult<()> {
            if let Token::DoctypeToken(doctype) = token {
                self.0.set(doctype);
            }
            TokenSinkResult::Continue
        }
    }

    let (tokenizer, input) = (Tokenizer::new(Catcher(Cell::default()), Default::default()), BufferQueue::default());
    input.push_back(whole.into());
    let _ = tokenizer.feed(&input);
    tokenizer.end();
    tokenizer.sink.0.take()
}
