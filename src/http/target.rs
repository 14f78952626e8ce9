//! From a request to its rule, its key and its audience.

use super::{Incoming, cookies, graphql, vary};
use crate::{
    cache::Cache,
    flight::{Asker, Lookup},
    gate::Purpose,
    model::{Audience, Bypass, Id, Url, top::masks},
    platform::IS_COMPLETE,
    settings::{CachePost, CookieRole, Rule, Settings, looks_like_credential},
};
use std::{borrow::Cow, hash::BuildHasher, rc::Rc};

/// What a request asks for. For most requests it borrows the URL and allocates nothing.
pub struct Target<'a> {
    /// The rule that covers it.
    pub rule: &'a Rc<Rule>,
    /// The URL without ignored parameters. The order of the rest, and empty values, stay.
    pub url: Cow<'a, str>,
    /// The URL and whatever else of the request is in the key, if there is any.
    keyed: Option<String>,
    local: bool,
}

impl<'a> Target<'a> {
    /// The target of a URL alone.
    pub fn of_url(settings: &'a Settings, text: &'a str) -> Target<'a> {
        Target::locate(settings, text, &Url::split(text))
    }

    fn locate(settings: &'a Settings, text: &'a str, url: &Url<'a>) -> Target<'a> {
        let rule =
            if settings.rules.is_empty() { &settings.defaults } else { settings.rule(url.host(), url.path) };
        let (mut kept, mut drops) = (Vec::new(), false);
        for (name, text) in url.parameters() {
            if rule.ignores_parameter(&name) { drops = true } else { kept.push(text) }
        }
        let url = if drops {
            Cow::Owned(
                [url.origin, url.path, if kept.is_empty() { "" } else { "?" }, &kept.join("&")].concat(),
            )
        } else {
            Cow::Borrowed(
                &text[..url.origin.len() + url.path.len() + url.query.map_or(0, |query| query.len() + 1)],
            )
        };
        Target { rule, url, keyed: None, local: false }
    }

    /// The target of a request, or why the request skips the cache.
    pub fn of(settings: &'a Settings, request: &'a dyn Incoming) -> Result<Target<'a>, Bypass> {
        if !matches!(request.method(), "GET" | "HEAD") && request.post().is_none() {
            return Err(Bypass::Method);
        }
        let url = Url::split(request.url());
        let mut target = Target::locate(settings, request.url(), &url);
        let rule = target.rule;
        if request
            .header("upgrade")
            .is_some_and(|protocol| protocol.to_ascii_lowercase().contains("websocket"))
        {
            return Err(Bypass::Upgrade);
        }
        if rule.zone_cache {
            return Err(Bypass::ZoneCache);
        }
        if rule.bypass {
            return Err(Bypass::Rule);
        }
        if !rule.bypass_query.is_empty() && url.parameters().any(|(name, _)| rule.bypass_query.matches(&name))
        {
            return Err(Bypass::Query);
        }
        if IS_COMPLETE && rule.cache_post == CachePost::GraphQl && graphql::may_write(&url) {
            return Err(Bypass::Query);
        }
        let is_named = !rule.bypass_cookies.is_empty() || !rule.key_cookies.is_empty();
        let cookie = is_named.then(|| request.header("cookie")).flatten().unwrap_or_default();
        if !cookie.is_empty() && cookies::any_named(&cookie, &rule.bypass_cookies) {
            return Err(Bypass::Cookie);
        }
        if rule.key_headers.iter().any(|name| vary::as_forwarded(request, name).is_some()) {
            let values = vary::variant(&rule.key_headers, request, rule);
            target.local =
                rule.key_headers.iter().any(|name| rule.is_secret(name) && request.header(name).is_some());
            target.extend_key("key", &if target.local { Id::of(&[&values]).to_string() } else { values });
        }
        if !rule.key_cookies.is_empty()
            && let Some(cookies) = cookies::keyed(&cookie, rule)
        {
            target.extend_key("cookies", &cookies);
        }
        // Origins answer it with `Access-Control-Allow-Origin`, and many do not say so in `Vary`.
        if let Some(origin) = request.header("origin").filter(|_| !rule.ignores_vary("origin")) {
            target.extend_key("origin", &origin);
        }
        if let Some(post) = request.post() {
            target.extend_key("post", &post.digest.to_string());
        }
        Ok(target)
    }

    /// Adds a line to the key. No URL or header holds a line break.
    fn extend_key(&mut self, label: &str, value: &str) {
        self.keyed.get_or_insert_with(|| self.url.to_string()).extend(["\n", label, " ", value]);
    }

    /// Whether a fill leaves out a parameter of the request.
    pub fn drops_query(&self) -> bool {
        matches!(self.url, Cow::Owned(_))
    }

    /// The key in memory.
    pub fn key(&self) -> &str {
        self.keyed.as_deref().unwrap_or(&self.url)
    }

    /// What to ask of the read path.
    pub fn lookup(&self, cache: &Cache, request: &dyn Incoming, purpose: Purpose) -> Lookup {
        let (key, client) = (self.key().to_owned(), client_of(request));
        Lookup { key, local: self.local, purpose, client, ..cache.lookup(&self.url, self.rule) }
    }
}

/// Whether `url` holds what looks like a token, as a sign-in's callback or a link in an email does. A wrong yes costs one
/// more fetch.
pub(super) fn may_be_single_use(url: &str) -> bool {
    let url = Url::split(url);
    let is_token = |segment: &str| segment.len() >= 20 && !segment.contains('.') && masks::is_token(segment);
    url.path.split('/').any(is_token)
        || url.parameters().any(|(name, _)| {
            matches!(&*name, "code" | "state" | "nonce") || looks_like_credential(&name.to_ascii_lowercase())
        })
}

/// Stands for the client's address at the gate, or is 0.
pub(super) fn client_of(request: &dyn Incoming) -> u64 {
    let hash = |address: String| fnv::FnvBuildHasher::default().hash_one(address);
    request.header("cf-connecting-ip").map_or(0, hash)
}

/// A request, seen through its rule.
pub struct Visitor<'a> {
    /// The request.
    pub request: &'a dyn Incoming,
    /// Its rule.
    pub rule: &'a Rule,
}

impl Visitor<'_> {
    /// The names of the headers that make the request personal: its credentials, and `cookie` unless every cookie
    /// is ignored or in `key_cookies`.
    pub fn secrets(&self) -> Vec<String> {
        let is_secret = |name: &&str| match *name {
            "cookie" => self.has_cookie(CookieRole::Personal),
            name => self.rule.is_credential(name),
        };
        self.request.header_names().iter().copied().filter(is_secret).map(str::to_owned).collect()
    }

    /// Whether a fill leaves out a cookie of the request, because it is ignored.
    pub fn drops_cookies(&self) -> bool {
        self.has_cookie(CookieRole::Ignored)
    }

    fn has_cookie(&self, role: CookieRole) -> bool {
        self.request.header("cookie").is_some_and(|header| cookies::any(&header, self.rule, role))
    }
}

impl Asker for Visitor<'_> {
    fn is_within(&self, audience: Audience) -> bool {
        let Visitor { request, rule } = self;
        match audience {
            Audience::Credentials => true,
            Audience::Cookies => !request.has_header(&|name| is_unkeyed_credential(name, rule)),
            Audience::Anonymous => {
                !request.has_header(&|name| rule.is_credential(name))
                    && !self.has_cookie(CookieRole::Personal)
            }
        }
    }

    fn variant(&self, names: &[String]) -> String {
        let Visitor { request, rule } = *self;
        if !names.iter().any(|name| rule.is_credential(name)) {
            return vary::variant(names, request, rule);
        }
        // A variant for one credential is open to requests with credentials. A request that has a second one, such
        // as a user's token beside the site's own key, must still not be given it.
        let mut others = request.header_names();
        others.retain(|other| {
            rule.is_credential(other)
                && !names.iter().any(|name| name == other)
                && request.header(other).is_some()
        });
        let all: Vec<String> = names.iter().cloned().chain(others.into_iter().map(str::to_owned)).collect();
        vary::variant(&all, request, rule)
    }
}

/// A credential in the key makes the entry that user's own, so it is only as personal as a cookie.
fn is_unkeyed_credential(name: &str, rule: &Rule) -> bool {
    rule.is_credential(name) && !rule.key_headers.iter().any(|keyed| keyed == name)
}

/// How personal a request with these [`secrets`](Visitor::secrets) is.
pub(super) fn audience(secrets: &[String], rule: &Rule) -> Audience {
    match secrets {
        [] => Audience::Anonymous,
        _ if secrets.iter().any(|name| is_unkeyed_credential(name, rule)) => Audience::Credentials,
        _ => Audience::Cookies,
    }
}
