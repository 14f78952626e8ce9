//! Patterns in which `*` stands for any run of characters.

use wildmatch::WildMatchPattern;

/// One pattern. Rules are tried on every hit, so one with a single `*` costs two comparisons.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// What comes before the first `*`.
    prefix: String,
    rest: Rest,
}

#[derive(Clone, Debug)]
enum Rest {
    Nothing,
    /// A `*`, then this text.
    Suffix(String),
    Wild(WildMatchPattern<'*', '\0'>),
}

impl Pattern {
    /// Compiles `text`.
    pub fn new(text: &str) -> Pattern {
        let (prefix, rest) = text.split_at(text.find('*').unwrap_or(text.len()));
        let rest = match rest {
            "" => Rest::Nothing,
            one if !one[1..].contains('*') => Rest::Suffix(one[1..].to_owned()),
            wild => Rest::Wild(WildMatchPattern::new(wild)),
        };
        Pattern { prefix: prefix.to_owned(), rest }
    }

    /// Whether the whole of `text` matches.
    pub fn matches(&self, text: &str) -> bool {
        text.strip_prefix(&self.prefix).is_some_and(|tail| match &self.rest {
            Rest::Nothing => tail.is_empty(),
            Rest::Suffix(suffix) => tail.ends_with(suffix.as_str()),
            Rest::Wild(wild) => wild.matches(tail),
        })
    }
}

/// A list of patterns.
#[derive(Clone, Debug, Default)]
pub struct Patterns(Vec<Pattern>);

impl Patterns {
    /// Whether any pattern matches `text`.
    pub fn matches(&self, text: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(text))
    }

    /// Whether there are no patterns.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T: AsRef<str>> FromIterator<T> for Patterns {
    fn from_iter<I: IntoIterator<Item = T>>(texts: I) -> Patterns {
        Patterns(texts.into_iter().map(|text| Pattern::new(text.as_ref())).collect())
    }
}
