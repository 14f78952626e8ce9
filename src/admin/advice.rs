//! What each reason for a request to the origin means, the setting that would cure it, and what that risks.

use crate::model::top::{Finding, Kind};
use serde_json::{Value, json};

/// The most names in one piece of advice.
const NAMES: usize = 8;

enum Cure {
    /// No setting would be both safe and of use.
    None,
    /// This line, and its risk.
    Line(&'static str, &'static str),
    /// The names added to the list under this key, and the risk.
    List(&'static str, &'static str),
}

/// What happened and what to do, with `{}` for the names, and the setting.
fn about(kind: Kind) -> (&'static str, Cure) {
    match kind {
        Kind::First => (
            "These were the first requests for their URLs. `herdgate warm` makes them ahead of visitors.",
            Cure::None,
        ),
        Kind::Expired => (
            "The stored copy had run out or was purged. A longer lifetime means fewer refreshes.",
            Cure::None,
        ),
        Kind::Campaign => (
            "Each value of {} is stored as a page of its own.",
            Cure::List(
                "ignore_query",
                "The origin no longer sees these parameters. Scripts in the page still do.",
            ),
        ),
        Kind::Parameter => (
            "Each value of {} is stored as a page of its own. Ignore only a parameter that does not change the page.",
            Cure::List(
                "ignore_query",
                "If it does change the page, everyone gets the page as it is without it.",
            ),
        ),
        Kind::Selector => (
            "Each value of {} is likely to be another page. If a crawler walks them, give the path a rule with priority = \"low\".",
            Cure::None,
        ),
        Kind::Vary => (
            "The origin's Vary makes a copy for each value of {}.",
            Cure::List(
                "ignore_vary",
                "If the page does differ, as it may for phones, everyone gets the first visitor's.",
            ),
        ),
        Kind::Negotiation => {
            ("The origin's Vary makes a copy for each value of {}, which chooses the content.", Cure::None)
        }
        Kind::Cookie => (
            "Requests with the cookie {} count as personal.",
            Cure::List(
                "ignore_cookies",
                "If the origin reads one to make the page, its visitors get the page as it is without it.",
            ),
        ),
        Kind::Preference => (
            "Requests with the cookie {} count as personal, though it seems to hold a choice.",
            Cure::List(
                "key_cookies",
                "Visitors with the same value share a page, and each value costs a copy.",
            ),
        ),
        Kind::Session => (
            "Requests with {} may be signed in, so their answers are their own. Where a page is the same for all, have the origin \
             send Cache-Control: public and a max-age.",
            Cure::None,
        ),
        Kind::Credential => (
            "Requests with the header {} share only what the origin calls public. Each caller can have a copy of their own.",
            Cure::List("key_headers", "A revoked credential can read its copy until that expires."),
        ),
        Kind::SetCookie => (
            "The origin sets the cookie {}, so its answers are not shared.",
            Cure::List("drop_set_cookies", "Visitors no longer get that cookie from a shared page."),
        ),
        Kind::SetSession => (
            "The origin gives guests {}, which looks like a session, so its answers are not shared. Have it do so only \
             where one is needed.",
            Cure::List(
                "drop_set_cookies",
                "Guests get no session from a shared page, so first give sign-in, the cart and each page with a form a rule with \
                 bypass = true. Visitors who have the cookie still get their own pages.",
            ),
        ),
        // A page that sets a token has it in a form too, which would fail for everyone without its cookie.
        Kind::SetToken => (
            "The origin gives guests {}, which may be a CSRF token or a session, so its answers are not shared. Have it \
             do so only where one is needed.",
            Cure::None,
        ),
        Kind::Directive => (
            "The origin says {}. Have it send a lifetime, or overrule it in a rule for just the paths that are the same for everyone.",
            Cure::Line(
                "force_ttl = \"1m\"",
                "Whatever such a page shows one anonymous visitor, a form's token included, it shows them all.",
            ),
        ),
        Kind::NoLifetime => (
            "The origin states no lifetime, so nothing is stored.",
            Cure::Line("ttl = \"5m\"", "An edit shows up to five minutes late, unless you purge."),
        ),
        Kind::NotFound => (
            "The origin states no lifetime for its 404s.",
            Cure::Line(
                "negative_ttl = \"1m\"",
                "A new page can stay missing for a minute, unless you purge.",
            ),
        ),
        Kind::Unstorable => ("These answers cannot be stored ({}).", Cure::None),
        Kind::Method => ("A {} always goes to the origin.", Cure::None),
        Kind::Graphql => (
            "GraphQL queries come by POST. A rule for that path can cache them.",
            Cure::Line(
                "cache_post = \"graphql\"",
                "A query's result can be as old as its lifetime, even just after a mutation.",
            ),
        ),
        Kind::Bypass => ("These skip the cache ({}).", Cure::None),
        Kind::Failure => (
            "The origin failed ({}). A longer stale_if_error lets stored pages stand in for longer.",
            Cure::None,
        ),
    }
}

/// One piece of advice for each kind among `findings`, which come with their counts, the largest first.
pub(super) fn advise(findings: &[(&Finding, &u64)]) -> Vec<Value> {
    let mut kinds = Vec::new();
    let mut advice = Vec::new();
    for (Finding(kind, _), most) in findings {
        if kinds.contains(kind) {
            continue;
        }
        kinds.push(*kind);
        // A request can carry several of the names, so their counts do not add up. One that is rare is left out.
        let common = findings.iter().filter(|(finding, count)| finding.0 == *kind && **count >= **most / 20);
        let names: Vec<&str> =
            common.map(|(finding, _)| &*finding.1).filter(|name| !name.is_empty()).take(NAMES).collect();
        let (why, cure) = about(*kind);
        let (setting, risk) = match cure {
            Cure::Line(line, risk) => Some((line.to_owned(), risk)),
            Cure::List(key, risk) => extended(key, &names).map(|line| (line, risk)),
            Cure::None => None,
        }
        .unzip();
        advice.push(json!({
            "cause": kind,
            "names": names,
            "origin_requests": most,
            "why": why.replace("{}", &names.join(", ")),
            "setting": setting,
            "risk": risk,
        }));
    }
    advice
}

/// The line that adds `names` to a list. A masked name is left out, since as a pattern it could cover anything.
fn extended(key: &str, names: &[&str]) -> Option<String> {
    let mut items = vec![r#""...""#.to_owned()];
    for name in names.iter().filter(|name| !name.contains('*')) {
        let item =
            json!(if key == "ignore_query" && name.starts_with("utm_") { "utm_*" } else { name }).to_string();
        if !items.contains(&item) {
            items.push(item);
        }
    }
    (items.len() > 1).then(|| format!("{key} = [{}]", items.join(", ")))
}
