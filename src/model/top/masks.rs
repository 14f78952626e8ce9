//! URLs and names with the visitor's own values taken out. A `*` stands where one was.

use crate::model::Url;

const LONGEST_URL: usize = 160;
const LONGEST_NAME: usize = 64;

/// Whether `text` looks made by a machine: a token, a digest or a UUID. Words seldom switch between letters and digits,
/// or from lower to upper case.
pub fn is_token(text: &str) -> bool {
    let switches = |pair: &&[u8]| match (pair[0], pair[1]) {
        (a, b) if !a.is_ascii_alphanumeric() || !b.is_ascii_alphanumeric() => false,
        (a, b) => {
            a.is_ascii_digit() != b.is_ascii_digit() || (a.is_ascii_lowercase() && b.is_ascii_uppercase())
        }
    };
    let is_long =
        |word: &str| word.len() >= 24 || (word.len() >= 12 && word.bytes().all(|byte| byte.is_ascii_digit()));
    // A percent-escape switches too, and a word in another script is all escapes.
    let is_mixed =
        || text.as_bytes().windows(2).filter(switches).count() >= 4 + 2 * text.matches('%').count();
    text.len() >= 12 && (is_mixed() || text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_long))
}

/// The name of a cookie, parameter or header. Of one that ends in a token, the words before it are kept.
pub fn name(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:[]$".contains(&byte);
    if text.is_empty() || !text.bytes().all(is_plain) {
        return "*".into();
    }
    if text.len() <= LONGEST_NAME && !is_token(text) {
        return text.into();
    }
    let is_word =
        |part: &&str| part.len() <= 12 && part.ends_with(['_', '-', '.']) && !part.contains(char::is_numeric);
    text.split_inclusive(['_', '-', '.']).take_while(is_word).take(4).chain(["*"]).collect()
}

/// The name in a `name=value` pair. With no `=`, anything but a short word may be a value.
pub fn pair_name(pair: &str) -> String {
    let bare = if pair.len() <= 8 && pair.bytes().all(|byte| byte.is_ascii_alphabetic()) { pair } else { "" };
    name(pair.split_once('=').map_or(bare, |(name, _)| name.trim()))
}

fn host_and_path(url: &Url<'_>, folds_numbers: bool) -> String {
    let mut text = String::with_capacity(LONGEST_URL);
    text.push_str(url.authority());
    for segment in url.path.split('/').skip(1) {
        let (stem, extension) = segment
            .split_at(segment.rfind('.').filter(|at| segment.len() - at <= 6).unwrap_or(segment.len()));
        let is_number = folds_numbers && !stem.is_empty() && stem.bytes().all(|byte| byte.is_ascii_digit());
        text.extend(match () {
            () if segment.contains(['@', ';', '=']) || segment.contains("%40") => ["/*", ""],
            () if is_number || is_token(stem) => ["/*", extension],
            () => ["/", segment],
        });
    }
    text
}

fn cut(mut text: String) -> String {
    if text.len() > LONGEST_URL {
        text.truncate(text.floor_char_boundary(LONGEST_URL));
        text.push('*');
    }
    text
}

/// A URL's host and path, and the names of its parameters.
pub(super) fn url(url: &str) -> String {
    let url = Url::split(url);
    let mut text = host_and_path(&url, false);
    for (index, pair) in url.query.into_iter().flat_map(|query| query.split('&')).take(8).enumerate() {
        text.extend([
            if index == 0 { "?" } else { "&" },
            &pair_name(pair),
            if pair.contains('=') { "=*" } else { "" },
        ]);
    }
    cut(text)
}

/// A URL's host and path, with `/item/1` and `/item/2` as one.
pub(super) fn path(url: &str) -> String {
    cut(host_and_path(&Url::split(url), true))
}
