//! An origin: where it is, how much it may be sent, and which rules send to it.

use super::{Field, LOCATIONS, Rule, Settings, SettingsError, Table};
use crate::{
    model::{Url, is_token},
    platform::Span,
};
use serde::{Deserialize, Serialize};
use std::rc::Rc;

/// The name of the origin that `ORIGIN` and the `origin` table describe.
const DEFAULT: &str = "origin";

/// Headers that the runtime sets, and the one that is the visitor's own.
const RESERVED: [&str; 8] =
    ["host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "keep-alive", "cookie"];

/// One origin. Each has its own gate.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    /// Its key under `origins`, or `origin` for the default one.
    pub name: String,
    /// Its scheme, authority and base path, with no trailing slash. The default one's is in `ORIGIN`.
    pub url: Option<String>,
    /// The service binding that stands for it.
    pub binding: Option<String>,
    /// How long it may take to answer.
    pub timeout: Span,
    /// The most requests at once, across the fleet. With none, the gate finds a limit when one is needed.
    pub max_concurrency: Option<u32>,
    /// The most requests in a window of time, across the fleet.
    pub max_rate: Option<Rate>,
    /// How many of those may start together.
    pub burst: u32,
    /// What stands in for `max_concurrency` in each isolate while there is no shield.
    pub fallback_concurrency: u32,
    /// Where its gate is created.
    pub location: Option<String>,
    /// The headers that every request to it gets, by their names in lower case.
    pub headers: Vec<(String, HeaderValue)>,
}

/// So many requests in any stretch of this length.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    /// How many.
    pub quota: f64,
    /// In how long.
    pub window: Span,
}

/// Where the value of one of an origin's `headers` comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HeaderValue {
    /// This text.
    Fixed(String),
    /// The Worker's secret of this name.
    Secret(String),
}

/// A rule's place in the queue at the gate. The first goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Priority {
    /// Before all others.
    High,
    /// The default.
    #[default]
    Normal,
    /// When nobody else waits.
    Low,
}

impl Default for Origin {
    fn default() -> Origin {
        Origin {
            name: DEFAULT.into(),
            url: None,
            binding: None,
            timeout: Span::secs(25),
            max_concurrency: None,
            max_rate: None,
            burst: 1,
            fallback_concurrency: 4,
            location: None,
            headers: Vec::new(),
        }
    }
}

impl Origin {
    /// Whether it is the one that `ORIGIN` names.
    pub fn is_default(&self) -> bool {
        self.name == DEFAULT
    }

    /// Whether its `headers` replace this one, which is named in lower case. The client's then counts for nothing.
    pub fn sets(&self, header: &str) -> bool {
        self.headers.iter().any(|(name, _)| name == header)
    }

    /// Reads `origin` and `origins`. The default one comes first.
    pub(super) fn read_all(
        table: &mut Table<'_>,
        location: &Option<String>,
    ) -> Result<Vec<Rc<Origin>>, SettingsError> {
        let blank = Origin { location: location.clone(), ..Origin::default() };
        let mut default = blank.clone();
        table.nested("origin", |table| default.read(table))?;
        let mut origins = vec![Rc::new(default)];
        let Some(named) = table.get("origins") else { return Ok(origins) };
        for (name, field) in named.entries()? {
            if name == DEFAULT || !is_name(name, b"-_") {
                return Err(field.misnamed(r#"a name of letters, digits, - and _, other than "origin""#));
            }
            let mut origin = Origin { name: name.to_owned(), ..blank.clone() };
            field.table(|table| origin.read_target(table).and_then(|()| origin.read(table)))?;
            origins.push(Rc::new(origin));
        }
        Ok(origins)
    }

    fn read_target(&mut self, table: &mut Table<'_>) -> Result<(), SettingsError> {
        table.set("url", &mut self.url, |field| base_url(field.path(), field.exact_text()?).map(Some))?;
        let has_url = self.url.is_some();
        table.set("binding", &mut self.binding, |field| match has_url {
            true => Err(field.refuse("left out, since this origin has a url")),
            false => binding_name(field, r#"the name of a service binding, such as "API""#).map(Some),
        })
    }

    fn read(&mut self, table: &mut Table<'_>) -> Result<(), SettingsError> {
        table.set("timeout", &mut self.timeout, |field| field.duration(Span(10), Span::secs(600)))?;
        table.set("max_concurrency", &mut self.max_concurrency, |field| {
            let limit = field.one_of(&["auto"]).map(|_| None).or_else(|_| field.count(1, 100_000).map(Some));
            limit.map_err(|_| field.refuse(r#"a whole number from 1 to 100000, or "auto""#))
        })?;
        if let Some(field) = table.get("max_rate") {
            let (rate, burst) = read_rate(&field)?;
            (self.max_rate, self.burst) = (Some(rate), burst);
        }
        let rate = self.max_rate;
        table.set("burst", &mut self.burst, |field| match rate {
            Some(rate) => field.count(1, rate.quota.ceil() as u32),
            None => Err(field.refuse("left out, since no max_rate is set")),
        })?;
        table.set("fallback_concurrency", &mut self.fallback_concurrency, |field| field.count(1, 100_000))?;
        table.set("location", &mut self.location, |field| field.one_of(&LOCATIONS).map(Some))?;
        table.set("headers", &mut self.headers, |field| {
            field.entries()?.into_iter().map(|(name, value)| read_header(name, &value)).collect()
        })
    }
}

/// A rate and its default burst. A bare number is evenly spaced; a quota may be spent at once.
fn read_rate(field: &Field<'_>) -> Result<(Rate, u32), SettingsError> {
    if let Ok(quota) = field.number(0.001, 100_000.0) {
        return Ok((Rate { quota, window: Span::secs(1) }, 1));
    }
    field.text(
        r#"a number a second from 0.001 to 100000, or a quota such as "60/min" or "100/10s""#,
        |text| {
            let (quota, window) = text.split_once('/')?;
            let (quota, window) = (quota.trim().parse::<u32>().ok()?, window.trim().to_ascii_lowercase());
            let one = if window.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
            let window = Span::from(humantime::parse_duration(&[one, &window].concat()).ok()?);
            (quota > 0 && (Span::secs(1)..=Span::secs(31 * 86_400)).contains(&window))
                .then_some((Rate { quota: quota.into(), window }, quota))
        },
    )
}

fn read_header(name: &str, field: &Field<'_>) -> Result<(String, HeaderValue), SettingsError> {
    let name = name.trim().to_ascii_lowercase();
    if !is_token(&name) || RESERVED.contains(&name.as_str()) {
        return Err(field
            .misnamed(r#"a header name such as "X-Origin-Key", not Cookie or one that the runtime sets"#));
    }
    // The value may be a key, so the error leaves it out.
    let refusal = || {
        let allowed = r#"one line of ASCII text, or a table such as { secret = "ORIGIN_KEY" }"#;
        SettingsError(format!("{} must be {allowed}", field.path()))
    };
    let value = if field.is_table() {
        let secret = field.table(|table| Ok(table.get("secret")))?.ok_or_else(refusal)?;
        HeaderValue::Secret(binding_name(&secret, "").map_err(|_| refusal())?)
    } else {
        HeaderValue::Fixed(field.exact_text().ok().and_then(header_text).ok_or_else(refusal)?.to_owned())
    };
    Ok((name, value))
}

/// `text` without the spaces and line ends around it, if a header can hold it.
pub fn header_text(text: &str) -> Option<&str> {
    Some(text.trim_start_matches('\u{feff}').trim())
        .filter(|text| !text.is_empty() && text.bytes().all(|byte| (b' '..=b'~').contains(&byte)))
}

fn is_name(text: &str, marks: &[u8]) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|c| c.is_ascii_alphanumeric() || marks.contains(&c))
}

fn binding_name(field: &Field<'_>, allowed: &str) -> Result<String, SettingsError> {
    field.text(allowed, |text| is_name(text, b"-_$.").then(|| text.to_owned()))
}

/// An origin's URL as people type it, in one spelling and with no trailing slash. `name` is for the error.
pub fn base_url(name: &str, text: &str) -> Result<String, SettingsError> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let url = Url::split(text);
    let origin = url.origin.to_ascii_lowercase();
    let lower = Url::split(&origin);
    let (host, port) = (lower.host(), lower.authority()[lower.host().len()..].strip_prefix(':'));
    let bracketed = host.starts_with('[') && host.ends_with(']');
    let is_host = |byte: u8| {
        byte.is_ascii_alphanumeric() || b".-_".contains(&byte) || (bracketed && b"[:]".contains(&byte))
    };
    let problem = match () {
        () if lower.authority().contains('@') => {
            return Err(SettingsError(format!(
                "{name} holds a user name or password, but must be a URL without one"
            )));
        }
        () if !origin.starts_with("http://") && !origin.starts_with("https://") => {
            "that starts with https:// or http://"
        }
        () if text.contains(['?', '#']) => "with no query or fragment",
        () if host.is_empty() || !host.bytes().all(is_host) => "with an ASCII host name",
        () if port.is_some_and(|port| port.parse::<u16>().is_err()) => "with a port from 0 to 65535",
        () if !url.path.bytes().all(|byte| byte.is_ascii_graphic()) => "whose path is percent-encoded",
        () => {
            let default_port = if lower.scheme() == "https" { ":443" } else { ":80" };
            let origin = origin.strip_suffix(default_port).unwrap_or(&origin);
            return Ok([origin, url.path.trim_end_matches('/')].concat());
        }
    };
    // A query may hold a key.
    let value = serde_json::Value::from(text.split_inclusive('?').next());
    Err(SettingsError(format!(
        "{name} is {value}, but must be a URL {problem}, such as \"https://origin.example.com\""
    )))
}

impl Rule {
    /// Reads the keys that say which gate a rule's requests pass, and how.
    pub(super) fn routed(mut self, table: &mut Table<'_>, all: &[Rc<Origin>]) -> Result<Rule, SettingsError> {
        table.set("send_to", &mut self.origin, |field| {
            let reachable =
                all.iter().filter(|it| it.name == DEFAULT || it.url.is_some() || it.binding.is_some());
            let names: Vec<&str> = reachable.clone().map(|origin| origin.name.as_str()).collect();
            let allowed = format!("the name of an origin with a url or a binding: {}", names.join(", "));
            field.text(&allowed, |name| reachable.clone().find(|origin| origin.name == name).cloned())
        })?;
        table.set("priority", &mut self.priority, |field| {
            Ok(match field.one_of(&["high", "normal", "low"])?.as_str() {
                "high" => Priority::High,
                "low" => Priority::Low,
                _ => Priority::Normal,
            })
        })?;
        table.set("uncapped", &mut self.uncapped, Field::flag)?;
        Ok(self)
    }
}

impl Settings {
    /// The default origin.
    pub fn origin(&self) -> &Rc<Origin> {
        &self.origins[0]
    }

    /// Reads `error_page`, and gives it a rule by which it is kept whatever the origin says.
    pub(super) fn read_error_page(&mut self, table: &mut Table<'_>) -> Result<(), SettingsError> {
        let Some(field) = table.get("error_page") else { return Ok(()) };
        let path =
            field.text(r#"a path such as "/busy.html", percent-encoded and with no query"#, |text| {
                let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#*".contains(&byte));
                (is_plain && text.starts_with('/') && !text.starts_with("//")).then(|| text.to_owned())
            })?;
        let mut rule =
            Rule::clone(self.rules.iter().find(|rule| rule.covers("", &path)).unwrap_or(&self.defaults));
        (rule.force_ttl, rule.bypass, rule.priority) = (Some(Span::secs(300)), false, Priority::High);
        rule.stale_if_error = Span::secs(7 * 86_400);
        self.error_page = Some((path, Rc::new(rule)));
        Ok(())
    }

    /// Changes the default origin, also for the rules that send to it.
    pub fn edit_origin(&mut self, edit: impl FnOnce(&mut Origin)) {
        edit(Rc::make_mut(&mut self.origins[0]));
        for rule in self.rules.iter_mut().chain([&mut self.defaults]) {
            if rule.origin.name == DEFAULT {
                Rc::make_mut(rule).origin = self.origins[0].clone();
            }
        }
    }
}
