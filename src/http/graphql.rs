//! GraphQL: which requests only read, and which answers are whole. Whatever is in doubt is neither.

use crate::model::Url;
use apollo_parser::{Lexer, TokenKind};
use serde::{Deserialize, de::IgnoredAny};

/// One request in JSON. Any other key, or one given twice, could be read otherwise by the server.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Request {
    query: String,
    operation_name: Option<String>,
    #[serde(rename = "variables")]
    _variables: Option<IgnoredAny>,
    #[serde(rename = "extensions")]
    _extensions: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Answer {
    data: Option<IgnoredAny>,
    errors: Option<Vec<IgnoredAny>>,
}

/// The items of a batch, or the one item that is not in a batch.
fn items<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Option<Vec<T>> {
    let items = match json.trim_ascii_start().first()? {
        b'[' => serde_json::from_slice(json).ok()?,
        _ => vec![serde_json::from_slice(json).ok()?],
    };
    Some(items).filter(|items| !items.is_empty())
}

/// Whether a body of this media type asks for queries and nothing else.
pub(super) fn only_reads(media_type: &str, body: &[u8]) -> bool {
    match media_type {
        "application/graphql" => str::from_utf8(body).is_ok_and(|document| runs_a_query(document, None)),
        "application/json" | "application/graphql+json" => items::<Request>(body).is_some_and(|requests| {
            let name = |request: &Request| request.operation_name.clone().filter(|name| !name.is_empty());
            requests.iter().all(|request| runs_a_query(&request.query, name(request).as_deref()))
        }),
        _ => false,
    }
}

/// Whether a GET's URL holds a mutation or a subscription. Servers should refuse that, but some run it.
pub(super) fn may_write(url: &Url<'_>) -> bool {
    url.parameters().filter(|(name, _)| name.eq_ignore_ascii_case("query")).any(|(_, text)| {
        let document = text.split_once('=').unwrap_or_default().1.replace('+', " ");
        let document = percent_encoding::percent_decode_str(&document).decode_utf8_lossy();
        ["mutation", "subscription"].iter().any(|keyword| document.contains(keyword))
            && !runs_a_query(&document, None)
    })
}

/// Whether an answer, and each one of a batch, has `data` and no `errors`.
pub(super) fn succeeded(json: &[u8]) -> bool {
    let is_whole =
        |answer: &Answer| answer.data.is_some() && answer.errors.as_ref().is_none_or(Vec::is_empty);
    items(json).is_some_and(|answers| answers.iter().all(is_whole))
}

/// Whether the operation of this name is a query, or with no name given, whether every operation is.
///
/// A definition starts with its keyword and name, and ends where its outermost braces close, so the tokens say
/// enough. Unlike a syntax tree they take no memory, and no depth of nesting can overflow the stack.
fn runs_a_query(document: &str, wanted: Option<&str>) -> bool {
    let (mut depth, mut head, mut found) = (0_usize, Vec::new(), false);
    for token in Lexer::new(document) {
        let Ok(token) = token else { return false };
        let kind = token.kind();
        if matches!(kind, TokenKind::Whitespace | TokenKind::Comment | TokenKind::Comma | TokenKind::Eof) {
            continue;
        }
        if head.len() < 2 {
            head.push(token.data());
        }
        match kind {
            TokenKind::LCurly | TokenKind::LParen => depth += 1,
            TokenKind::RCurly | TokenKind::RParen if depth == 0 => return false,
            TokenKind::RCurly | TokenKind::RParen => depth -= 1,
            _ => {}
        }
        if kind == TokenKind::RCurly && depth == 0 {
            let is_run = |name| wanted.is_none_or(|wanted| wanted == name);
            match head[..] {
                ["fragment", _] => {}
                ["{", _] => found |= wanted.is_none(),
                ["query", name] => found |= is_run(name),
                ["mutation" | "subscription", name] if !is_run(name) => {}
                _ => return false,
            }
            head.clear();
        }
    }
    found && head.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_document_reads_only_if_what_it_runs_is_a_query() {
        for (document, name, expected) in [
            ("{ a }", None, true),
            (
                "\u{feff}# mutation {\r\nquery mutation($a: In = { b: \"}\" }) { mutation(x: \"\"\" \" } \"\"\") }",
                None,
                true,
            ),
            ("fragment F on T { a } query { ...F }", None, true),
            ("mutation M { a } query Q { a }", Some("Q"), true),
            ("mutation M { a } query Q { a }", Some("M"), false),
            ("query Q { a } mutation Q { a }", Some("Q"), false),
            ("query Q { a } mutation M { a }", None, false),
            ("{ a } mutation { a }", None, false),
            ("query Q { a }", Some("Other"), false),
            (",\t# query\rmutation{a}", None, false),
            ("fragment F on T @d(a: { b: 1 }) { a } subscription { ...F }", None, false),
            ("\"query\" mutation { a }", None, false),
            ("fragment F on T { a }", None, false),
            ("{ a } mutation", None, false),
            ("{ a } }", None, false),
            ("{ a(b: \") }", None, false),
            ("", None, false),
        ] {
            assert_eq!(runs_a_query(document, name), expected, "{document} {name:?}");
        }
        assert!(runs_a_query(&["{a".repeat(30_000), "}".repeat(30_000)].concat(), None));
    }

    #[test]
    fn a_body_reads_only_if_every_request_in_it_plainly_does() {
        let query = json!({ "query": "{ a }", "variables": { "query": "mutation" }, "operationName": null });
        for (body, expected) in [
            (query.to_string(), true),
            (format!(" [{query}, {query}]"), true),
            (json!([query, { "query": "mutation { a }" }]).to_string(), false),
            (r#"{"query": "\u006dutation { a }"}"#.into(), false),
            (r#"{"query": "mutation { a }", "query": "{ a }"}"#.into(), false),
            (r#"{"query": "{ a }", "Query": "mutation { a }"}"#.into(), false),
            (r#"{"extensions": {"persistedQuery": {"sha256Hash": "00"}}}"#.into(), false),
            ("[]".into(), false),
        ] {
            assert_eq!(only_reads("application/json", body.as_bytes()), expected, "{body}");
        }
        assert!(only_reads("application/graphql", b"{ a }"));
        assert!(!only_reads("multipart/form-data", query.to_string().as_bytes()));
    }

    #[test]
    fn an_answer_succeeded_if_it_has_data_and_no_errors() {
        for (answer, expected) in [
            (r#"{"data": {"errors": [1]}, "extensions": {}}"#, true),
            (r#"[{"data": {}, "errors": []}, {"data": {}, "errors": null}]"#, true),
            (r#"{"data": {"a": null}, "errors": [{"message": "no"}]}"#, false),
            (r#"[{"data": {}}, {"\u0065rrors": [{}], "data": {}}]"#, false),
            (r#"{"data": null}"#, false),
            ("<html>", false),
        ] {
            assert_eq!(succeeded(answer.as_bytes()), expected, "{answer}");
        }
    }
}
