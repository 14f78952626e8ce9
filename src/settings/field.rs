//! Reads JSON that people wrote. Every error names the field, its value and what is allowed.

use super::Patterns;
use crate::policy::Span;
use serde_json::{Map, Value};
use std::fmt;

const TEN_YEARS: Span = Span::secs(10 * 366 * 86_400);

/// Why settings were refused, in words for the person who wrote them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingsError(pub String);

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for SettingsError {}

type Result<T> = std::result::Result<T, SettingsError>;

/// A value, and the path that leads to it.
pub(crate) struct Field<'a> {
    path: String,
    value: &'a Value,
}

impl<'a> Field<'a> {
    pub(crate) fn root(name: &str, value: &'a Value) -> Field<'a> {
        Field { path: name.to_owned(), value }
    }

    pub(crate) fn refuse(&self, allowed: &str) -> SettingsError {
        SettingsError(format!("{} is {}, but must be {allowed}", self.path, shown(&self.path, self.value)))
    }

    /// Reads a table with `read`, then refuses any key that it did not ask for.
    pub(crate) fn table<T>(&self, read: impl FnOnce(&mut Table<'a>) -> Result<T>) -> Result<T> {
        let entries = self.value.as_object().ok_or_else(|| self.refuse("a table"))?;
        let mut table = Table { path: self.path.clone(), entries, known: Vec::new() };
        let result = read(&mut table)?;
        table.refuse_unknown_keys().map(|()| result)
    }

    /// Reads a table whose keys are names that the user chose.
    pub(crate) fn entries(&self) -> Result<Vec<(&'a str, Field<'a>)>> {
        let entries = self.value.as_object().ok_or_else(|| self.refuse("a table"))?;
        let field = |key: &str, value| Field { path: format!("{}.{key}", self.path), value };
        Ok(entries.iter().map(|(key, value)| (key.as_str(), field(key, value))).collect())
    }

    /// Refuses the key of one of those [`entries`](Field::entries).
    pub(crate) fn misnamed(&self, allowed: &str) -> SettingsError {
        SettingsError(format!("{} must have {allowed}", shorten(self.path.clone())))
    }

    pub(crate) fn path(&self) -> &str {
        &self.path
    }

    pub(crate) fn is_table(&self) -> bool {
        self.value.is_object()
    }

    /// How many items [`each`](Field::each) would read.
    pub(crate) fn items(&self) -> usize {
        self.value.as_array().map_or(1, Vec::len)
    }

    /// Reads text as it is.
    pub(crate) fn exact_text(&self) -> Result<&'a str> {
        self.value.as_str().ok_or_else(|| self.refuse("text"))
    }

    pub(crate) fn tag(&self) -> Result<String> {
        self.text("one tag, with no comma (write several as a list)", |text| {
            crate::model::is_tag(text).then(|| text.to_owned())
        })
    }

    /// Reads a list, or one item as a list of one.
    pub(crate) fn each<T>(&self, read: impl Fn(&Field<'a>) -> Result<T>) -> Result<Vec<T>> {
        let Value::Array(items) = self.value else { return Ok(vec![read(self)?]) };
        let item = |(index, value)| read(&Field { path: format!("{}[{index}]", self.path), value });
        items.iter().enumerate().map(item).collect()
    }

    pub(crate) fn at_least_one<T>(&self, read: impl Fn(&Field<'a>) -> Result<T>) -> Result<Vec<T>> {
        Some(self.each(read)?)
            .filter(|items| !items.is_empty())
            .ok_or_else(|| self.refuse("a list of one or more"))
    }

    /// Reads text, without the spaces around it.
    pub(crate) fn text<T>(&self, allowed: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        self.value.as_str().and_then(|text| parse(text.trim())).ok_or_else(|| self.refuse(allowed))
    }

    pub(crate) fn patterns(&self) -> Result<Patterns> {
        let name =
            |text: &str| (!text.is_empty() && !text.contains([',', ';', '=', ' '])).then(|| text.to_owned());
        let allowed = r#"one name or pattern such as "utm_*" (write several as a list)"#;
        self.each(|item| item.text(allowed, name)).map(Patterns::from_iter)
    }

    pub(crate) fn one_of(&self, names: &[&str]) -> Result<String> {
        let allowed = format!("one of {}", names.join(", "));
        self.text(&allowed, |text| {
            Some(text.to_ascii_lowercase()).filter(|name| names.contains(&name.as_str()))
        })
    }

    pub(crate) fn flag(&self) -> Result<bool> {
        let spelled = || self.value.as_str()?.trim().to_ascii_lowercase().parse().ok();
        self.value.as_bool().or_else(spelled).ok_or_else(|| self.refuse("true or false"))
    }

    fn numeric(&self) -> Option<f64> {
        self.value.as_f64().or_else(|| serde_json::from_str(self.value.as_str()?).ok())
    }

    pub(crate) fn number(&self, min: f64, max: f64) -> Result<f64> {
        let refuse = || self.refuse(&format!("a number from {} to {}", Value::from(min), Value::from(max)));
        self.numeric().filter(|number| (min..=max).contains(number)).ok_or_else(refuse)
    }

    pub(crate) fn integer(&self, min: i64, max: i64) -> Result<i64> {
        let whole = self.numeric().filter(|number| number.fract() == 0.0).map(|number| number as i64);
        let refuse = || self.refuse(&format!("a whole number from {min} to {max}"));
        whole.filter(|number| (min..=max).contains(number)).ok_or_else(refuse)
    }

    pub(crate) fn count(&self, min: u32, max: u32) -> Result<u32> {
        self.integer(min.into(), max.into()).map(|count| count as u32)
    }

    pub(crate) fn any_duration(&self) -> Result<Span> {
        self.duration(Span::ZERO, TEN_YEARS)
    }

    pub(crate) fn duration(&self, min: Span, max: Span) -> Result<Span> {
        // In lower case, "5M" is five minutes; humantime alone would read five months.
        let spelled = || humantime::parse_duration(&self.value.as_str()?.trim().to_ascii_lowercase()).ok();
        let seconds = self.numeric().map(|seconds| Span((seconds * 1000.0).round() as i64));
        seconds.or_else(|| spelled().map(Span::from)).filter(|span| (min..=max).contains(span)).ok_or_else(
            || {
                let range = format!("from {}ms to {}s", min.0, max.whole_secs());
                self.refuse(&format!(
                    r#"a duration {range}: seconds as a number, or text such as "500ms" or "5m""#
                ))
            },
        )
    }

    pub(crate) fn size(&self, min: usize, max: usize) -> Result<usize> {
        let bytes = self.numeric().or_else(|| parse_size(self.value.as_str()?));
        bytes
            .filter(|bytes| (min as f64..=max as f64).contains(bytes))
            .map(|bytes| bytes as usize)
            .ok_or_else(|| {
                let range = format!("from {min} bytes to {}MiB", max >> 20);
                self.refuse(&format!(
                    r#"a size {range}: bytes as a number, or text such as "512KiB" or "8MiB""#
                ))
            })
    }
}

fn parse_size(text: &str) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
    let scale = match unit.trim().to_ascii_lowercase().as_str() {
        "b" => 1,
        "kb" => 1_000,
        "kib" | "k" => 1 << 10,
        "mb" => 1_000_000,
        "mib" | "m" => 1 << 20,
        "gb" => 1_000_000_000,
        "gib" | "g" => 1 << 30,
        _ => return None,
    };
    Some(serde_json::from_str::<f64>(number).ok()? * f64::from(scale))
}

fn shorten(text: String) -> String {
    match text.char_indices().nth(120) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

/// A table that remembers which keys were asked for, so that each key is named in one place.
pub(crate) struct Table<'a> {
    path: String,
    entries: &'a Map<String, Value>,
    known: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub(crate) fn get(&mut self, key: &'static str) -> Option<Field<'a>> {
        self.known.push(key);
        self.peek(key)
    }

    /// Another look at a key that has been asked for.
    pub(super) fn peek(&self, key: &str) -> Option<Field<'a>> {
        let value = self.entries.get(key).filter(|value| !value.is_null())?;
        Some(Field { path: format!("{}.{key}", self.path), value })
    }

    /// Overwrites `slot` if the table has `key`.
    pub(crate) fn set<T>(
        &mut self,
        key: &'static str,
        slot: &mut T,
        read: impl FnOnce(&Field<'a>) -> Result<T>,
    ) -> Result<()> {
        if let Some(field) = self.get(key) {
            *slot = read(&field)?;
        }
        Ok(())
    }

    /// Replaces `slot` if the table has `key`. In the new list, `"..."` stands for the old one.
    pub(crate) fn patterns(&mut self, key: &'static str, slot: &mut Patterns) -> Result<()> {
        let inherited = slot.clone();
        self.set(key, slot, |field| Ok(field.patterns()?.over(&inherited)))
    }

    pub(crate) fn nested(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&mut Table<'a>) -> Result<()>,
    ) -> Result<()> {
        self.get(key).map_or(Ok(()), |field| field.table(read))
    }

    fn refuse_unknown_keys(&self) -> Result<()> {
        let Some((key, value)) = self.entries.iter().find(|(key, _)| !self.known.contains(&key.as_str()))
        else {
            return Ok(());
        };
        let key = shorten(key.clone());
        let distance = |name: &str| strsim::osa_distance(&key.to_ascii_lowercase(), name);
        let nearest = self
            .known
            .iter()
            .min_by_key(|name| distance(name))
            .filter(|name| distance(name) <= name.len() / 2);
        Err(SettingsError(format!(
            "{}.{key} (set to {}) is not a known key.{} The keys here are {}",
            self.path,
            shown(&format!("{}.{key}", self.path), value),
            nearest.map(|name| format!(" Did you mean {name}?")).unwrap_or_default(),
            self.known.join(", "),
        )))
    }
}

/// A value as an error repeats it. Errors are logged, and whatever is meant for an origin's `headers` may be a key.
fn shown(path: &str, value: &Value) -> String {
    let is_origin = path.starts_with("HERDGATE.origin");
    if is_origin && (path.contains(".head") || value.is_object() || value.is_array()) {
        return "not shown here".into();
    }
    shorten(value.to_string())
}
