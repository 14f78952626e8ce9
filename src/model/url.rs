//! The parts of a URL that the runtime has already normalised.

use super::split;
use memchr::memchr;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// What browsers escape, by the URL standard.
const ANYWHERE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');
const IN_PATH: &AsciiSet = &ANYWHERE.add(b'`').add(b'{').add(b'}');
const IN_QUERY: &AsciiSet = &ANYWHERE.add(b'\'');

/// Slices of an absolute URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Url<'a> {
    /// The scheme, `://` and the authority.
    pub origin: &'a str,
    /// The path.
    pub path: &'a str,
    /// What follows the `?`.
    pub query: Option<&'a str>,
}

impl<'a> Url<'a> {
    /// Splits `url`, leaving out any fragment.
    pub fn split(url: &'a str) -> Url<'a> {
        let position = |text: &str, wanted: u8| memchr(wanted, text.as_bytes());
        let url = &url[..position(url, b'#').unwrap_or(url.len())];
        let (rest, query) = position(url, b'?').map_or((url, None), |at| (&url[..at], Some(&url[at + 1..])));
        let authority =
            position(rest, b'/').filter(|at| rest[*at..].starts_with("//")).map_or(0, |at| at + 2);
        let (origin, path) =
            rest.split_at(position(&rest[authority..], b'/').map_or(rest.len(), |at| authority + at));
        Url { origin, path, query }
    }

    /// The scheme.
    pub fn scheme(&self) -> &'a str {
        self.origin.split_once(':').map_or("", |(scheme, _)| scheme)
    }

    /// The host and port.
    pub fn authority(&self) -> &'a str {
        self.origin.rsplit_once('/').map_or(self.origin, |(_, authority)| authority)
    }

    /// The host, without a port.
    pub fn host(&self) -> &'a str {
        let authority = self.authority();
        authority.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(authority, |(host, _)| host)
    }

    /// Each parameter's decoded name, and its text as sent.
    pub fn parameters(&self) -> impl Iterator<Item = (std::borrow::Cow<'a, str>, &'a str)> + use<'a> {
        self.query.into_iter().flat_map(|query| split(query, b'&')).map(|parameter| {
            let name = split(parameter, b'=').next().unwrap_or_default();
            match memchr(b'%', name.as_bytes()) {
                Some(_) => (percent_encoding::percent_decode_str(name).decode_utf8_lossy(), parameter),
                None => (name.into(), parameter),
            }
        })
    }

    /// The URL that `reference` names from here, spelled as a browser would ask for it, if it is on the same host.
    pub(crate) fn resolve_on_origin(&self, reference: &str) -> Option<String> {
        let reference = reference.trim().split('#').next()?;
        let (path, query) =
            reference.split_once('?').map_or((reference, None), |(path, query)| (path, Some(query)));
        let path = path.replace('\\', "/");
        let whole = if path.starts_with("//") || path.split('/').next()?.contains(':') {
            let url = Url::split(&path);
            let scheme = if path.starts_with("//") { self.scheme() } else { url.scheme() };
            let default_port = if scheme.eq_ignore_ascii_case("https") { ":443" } else { ":80" };
            let authority = url.authority().strip_suffix(default_port).unwrap_or(url.authority());
            authority.eq_ignore_ascii_case(self.authority()).then(|| url.path.to_owned())?
        } else {
            match path.as_bytes().first() {
                Some(b'/') => path.clone(),
                None => self.path.to_owned(),
                Some(_) => [&self.path[..self.path.rfind('/').map_or(0, |at| at + 1)], &path].concat(),
            }
        };
        let mut url = self.origin.to_owned();
        url.extend(utf8_percent_encode(&without_dot_segments(&whole), IN_PATH));
        if let Some(query) = query.or(self.query.filter(|_| path.is_empty())) {
            url.push('?');
            url.extend(utf8_percent_encode(query, IN_QUERY));
        }
        Some(url)
    }
}

/// RFC 3986 section 5.2.4, with `%2e` for a dot as browsers have it.
fn without_dot_segments(path: &str) -> String {
    let mut kept = vec![""];
    let mut segments = path.strip_prefix('/').unwrap_or(path).split('/').peekable();
    while let Some(segment) = segments.next() {
        let dots = percent_encoding::percent_decode_str(segment).decode_utf8_lossy();
        if dots == ".." && kept.len() > 1 {
            kept.pop();
        }
        match &*dots {
            "." | ".." => kept.extend(segments.peek().is_none().then_some("")),
            _ => kept.push(segment),
        }
    }
    kept.join("/")
}
