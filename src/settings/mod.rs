//! The `HERDGATE` settings: their defaults, and how they are read and checked.

mod conflicts;
mod field;
mod names;
mod origin;
mod pattern;
mod review;
mod rule;

pub use field::SettingsError;
pub(crate) use field::{Field, Table};
pub use names::{is_named_like_session, is_named_like_token, looks_like_credential, looks_like_session};
pub use origin::{HeaderValue, Origin, Priority, Rate, base_url, header_text};
pub use pattern::{Pattern, Patterns};
pub use review::{mistakes, review, risks};
pub use rule::{CachePost, CookieRole, Rule};

use crate::policy::Span;
use serde_json::Value;
use std::rc::Rc;

const MIB: usize = 1 << 20;
const LOCATIONS: [&str; 11] = crate::model::Region::NAMES;

/// Checked settings. Every one is optional; `docs/settings.md` describes them.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The bytes that entries and fills in flight may take together, per isolate.
    pub memory: usize,
    /// The largest body that is stored: the setting, or half of `memory` if that is less.
    pub max_object: usize,
    /// The setting itself, if it was given.
    pub asked_max_object: Option<usize>,
    /// The largest body that is kept in slices.
    pub max_file: usize,
    /// How long a purge may take to reach every isolate.
    pub purge_lag: Span,
    /// The shortest lifetime that is written to KV.
    pub kv_min_ttl: Span,
    /// How many objects share the keys.
    pub shards: u32,
    /// How many replicas stand before the shard of a hot key.
    pub replicas: u32,
    /// Where the objects are created.
    pub location: Option<String>,
    /// The origins, the default one first.
    pub origins: Vec<Rc<Origin>>,
    /// The path of the page for refused browsers, and its rule.
    pub error_page: Option<(String, Rc<Rule>)>,
    /// The counters that need no token to read or add 1 to.
    pub public_counters: Patterns,
    /// The rules, in order.
    pub rules: Vec<Rc<Rule>>,
    /// What applies where no rule matches.
    pub defaults: Rc<Rule>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            memory: 32 * MIB,
            max_object: 8 * MIB,
            asked_max_object: None,
            max_file: 512 * MIB,
            purge_lag: Span::secs(5),
            kv_min_ttl: Span::secs(300),
            shards: 8,
            replicas: 4,
            location: None,
            origins: vec![Rc::default()],
            error_page: None,
            public_counters: Patterns::default(),
            rules: Vec::new(),
            defaults: Rc::default(),
        }
    }
}

impl Settings {
    /// Reads settings from JSON text. Blank text gives the defaults.
    pub fn from_json(text: &str) -> Result<Settings, SettingsError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            return Ok(Settings::default());
        }
        let value: Value = serde_json::from_str(text)
            .map_err(|error| SettingsError(format!("HERDGATE must be a table or JSON text: {error}")))?;
        Field::root("HERDGATE", &value).table(Settings::read)
    }

    fn read(table: &mut Table<'_>) -> Result<Settings, SettingsError> {
        let mut it = Settings::default();
        table.set("memory", &mut it.memory, |field| field.size(64 << 10, 96 * MIB))?;
        table.set("max_object", &mut it.asked_max_object, |field| field.size(1, 24 * MIB).map(Some))?;
        it.max_object = it.asked_max_object.unwrap_or(it.max_object).min(it.memory / 2);
        table.set("max_file", &mut it.max_file, |field| field.size(0, 1024 * MIB))?;
        table.set("purge_lag", &mut it.purge_lag, |field| field.duration(Span(100), Span::secs(3600)))?;
        table.nested("kv", |kv| kv.set("min_ttl", &mut it.kv_min_ttl, Field::any_duration))?;
        table.nested("shield", |shield| {
            shield.set("shards", &mut it.shards, |field| field.count(1, 256))?;
            shield.set("replicas", &mut it.replicas, |field| field.count(0, 256))?;
            shield.set("location", &mut it.location, |field| field.one_of(&LOCATIONS).map(Some))
        })?;
        it.origins = Origin::read_all(table, &it.location)?;
        table.nested("counters", |counters| counters.patterns("public", &mut it.public_counters))?;
        let defaults = Rule { origin: it.origin().clone(), ..Rule::default() }
            .routed(table, &it.origins)?
            .amended(table)?;
        table.set("rules", &mut it.rules, |rules| {
            rules.each(|rule| {
                rule.table(|table| {
                    defaults.clone().scoped(table)?.routed(table, &it.origins)?.amended(table).map(Rc::new)
                })
            })
        })?;
        it.defaults = Rc::new(defaults);
        it.read_error_page(table)?;
        Ok(it)
    }

    /// The first rule that matches. `host` has no port.
    pub fn rule(&self, host: &str, path: &str) -> &Rc<Rule> {
        if let Some((_, rule)) = self.error_page.as_ref().filter(|(page, _)| page == path) {
            return rule;
        }
        // Origins read `/%61dmin` as `/admin`, so a rule must too.
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        self.rules.iter().find(|rule| rule.covers(host, &path)).unwrap_or(&self.defaults)
    }
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod properties;
#[cfg(test)]
mod tests;
