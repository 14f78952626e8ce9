//! Header fields.

use serde::{Deserialize, Serialize};

/// A response's headers, wherever they are kept. Names are in lower case.
pub trait Fields {
    /// The value of a header, with repeats joined.
    fn get(&self, name: &str) -> Option<String>;
    /// Each `Set-Cookie`, which cannot be joined.
    fn cookies(&self) -> Vec<String>;
    /// Adds a header.
    fn append(&mut self, name: &str, value: &str);
    /// Removes every header of this name.
    fn remove(&mut self, name: &str);
    /// A copy of them all.
    fn to_headers(&self) -> Headers;

    /// Replaces a header.
    fn set(&mut self, name: &str, value: &str) {
        self.remove(name);
        self.append(name, value);
    }
}

/// Headers in order. Repeats are joined with commas, except those of `Set-Cookie`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Headers(Vec<(String, String)>);

impl Headers {
    /// The value of a header.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.iter().find(|(other, _)| *other == name).map(|(_, value)| value)
    }

    /// Every name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Keeps the headers whose names pass `keep`.
    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|(name, _)| keep(name));
    }
}

impl Fields for Headers {
    fn to_headers(&self) -> Headers {
        self.clone()
    }

    fn get(&self, name: &str) -> Option<String> {
        self.value(name).map(str::to_owned)
    }

    fn cookies(&self) -> Vec<String> {
        self.iter().filter(|(name, _)| *name == "set-cookie").map(|(_, value)| value.to_owned()).collect()
    }

    fn append(&mut self, name: &str, value: &str) {
        match self.0.iter_mut().find(|(other, _)| other == name && name != "set-cookie") {
            Some((_, joined)) => joined.extend([", ", value]),
            None => self.0.push((name.to_owned(), value.to_owned())),
        }
    }

    fn remove(&mut self, name: &str) {
        self.retain(|other| other != name);
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Headers {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Headers {
        let mut headers = Headers::default();
        pairs.into_iter().for_each(|(name, value)| headers.append(&name.to_ascii_lowercase(), value));
        headers
    }
}

/// Whether `text` can be a header's name (RFC 9110 section 5.6.2).
pub fn is_token(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

/// `str::split` for an ASCII `separator`, at a third of its cost in wasm that is built for size.
pub(crate) fn split(text: &str, separator: u8) -> impl Iterator<Item = &str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let Some(at) = memchr::memchr(separator, text.as_bytes()) else { return Some(text) };
        rest = text.get(at + 1..);
        text.get(..at)
    })
}

/// The members of a comma-separated list, trimmed, without empty ones.
pub(crate) fn members(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|member| !member.is_empty())
}

/// A number of digits alone. One too large to hold counts as the largest (RFC 9111 section 1.2.2).
pub(crate) fn digits(text: &str) -> Option<u64> {
    (!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()))
        .then(|| text.parse().unwrap_or(u64::MAX))
}
