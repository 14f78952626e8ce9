use super::*;

#[test]
fn errors_name_the_field_the_value_and_what_is_allowed() {
    for (json, expected) in [
        (r#"{"jiter": 0.2}"#, "HERDGATE.jiter (set to 0.2) is not a known key. Did you mean jitter?"),
        (
            r#"{"origin": {"timout": 5}}"#,
            "HERDGATE.origin.timout (set to 5) is not a known key. Did you mean timeout?",
        ),
        (
            r#"{"rules": [{}, {"tll": 1}]}"#,
            "HERDGATE.rules[1].tll (set to 1) is not a known key. Did you mean ttl?",
        ),
        (r#"{"jitter": 10}"#, "HERDGATE.jitter is 10, but must be a number from 0.0 to 1.0"),
        (r#"{"ttl": "soon"}"#, r#"HERDGATE.ttl is "soon", but must be a duration"#),
        (r#"{"ttl": -1}"#, "HERDGATE.ttl is -1, but must be a duration"),
        (r#"{"memory": "1GiB"}"#, r#"HERDGATE.memory is "1GiB", but must be a size"#),
        (
            r#"{"shield": {"shards": 1.5}}"#,
            "HERDGATE.shield.shards is 1.5, but must be a whole number from 1 to 256",
        ),
        (
            r#"{"shield": {"location": "mars"}}"#,
            r#"HERDGATE.shield.location is "mars", but must be one of wnam"#,
        ),
        (
            r#"{"rules": [{"path": ["/", "blog"]}]}"#,
            r#"HERDGATE.rules[0].path[1] is "blog", but must be a path"#,
        ),
        (r#"{"rules": [{"path": []}]}"#, "HERDGATE.rules[0].path is [], but must be a list of one or more"),
        (r#"{"key_headers": "a b"}"#, r#"HERDGATE.key_headers is "a b", but must be a header name"#),
        (r#"{"bypass_cookies": "a, b"}"#, r#"HERDGATE.bypass_cookies is "a, b", but must be one name"#),
        (
            r#"{"cache_post": "rest"}"#,
            r#"HERDGATE.cache_post is "rest", but must be true, false or "graphql""#,
        ),
        (r#"{"force_ttl": 9, "max_ttl": 5}"#, "HERDGATE.force_ttl contradicts max_ttl"),
        (r#"{"rules": [{"force_ttl": 9, "ttl": 5}]}"#, "HERDGATE.rules[0].ttl contradicts force_ttl"),
        (r#"{"zone_cache": true, "force_ttl": 5}"#, "HERDGATE.force_ttl contradicts zone_cache"),
        (
            r#"{"max_file": "1.5 GiB"}"#,
            r#"HERDGATE.max_file is "1.5 GiB", but must be a size from 0 bytes to 1024MiB"#,
        ),
        (r#"{"bypass": true, "cache_post": true}"#, "HERDGATE.cache_post contradicts bypass"),
        (
            r#"{"only_query": "p*", "ignore_query": "page"}"#,
            "HERDGATE.ignore_query contradicts only_query: both name page",
        ),
        (
            r#"{"only_cookies": "a", "ignore_cookies": ["...", "a"]}"#,
            "HERDGATE.ignore_cookies contradicts only_cookies",
        ),
        (r#"{"key_cookies": "a", "ignore_cookies": "a"}"#, "HERDGATE.ignore_cookies contradicts key_cookies"),
        (r#"{"key_cookies": "a", "bypass_cookies": "a"}"#, "HERDGATE.key_cookies contradicts bypass_cookies"),
        (r#"{"key_headers": "X-A", "ignore_vary": "x-a"}"#, "HERDGATE.ignore_vary contradicts key_headers"),
        (
            r#"{"ignore_vary": "Cookie"}"#,
            r#"HERDGATE.ignore_vary is "Cookie", but must be a list without cookie"#,
        ),
        (
            r#"{"origin": {"max_rate": "60/fortnight"}}"#,
            r#"HERDGATE.origin.max_rate is "60/fortnight", but must be a number a second"#,
        ),
        (
            r#"{"origin": {"burst": 5}}"#,
            "HERDGATE.origin.burst is 5, but must be left out, since no max_rate",
        ),
        (
            r#"{"origin": {"max_concurrency": 0}}"#,
            r#"HERDGATE.origin.max_concurrency is 0, but must be a whole number from 1 to 100000, or "auto""#,
        ),
        (r#"{"origin": {"headers": {"Host": "a"}}}"#, "HERDGATE.origin.headers.Host must have a header name"),
        (r#"{"origin": {"headers": {"X-Key": "a\nb"}}}"#, "HERDGATE.origin.headers.X-Key must be one line"),
        (
            r#"{"origins": {"api": {"url": "api.test"}}}"#,
            r#"HERDGATE.origins.api.url is "api.test", but must be a URL that starts"#,
        ),
        (r#"{"origins": {"a/b": {}}}"#, "HERDGATE.origins.a/b must have a name of letters"),
        (
            r#"{"origins": {"db": {}}, "rules": [{"send_to": "db"}]}"#,
            r#"HERDGATE.rules[0].send_to is "db", but must be the name of an origin with a url or a binding: origin"#,
        ),
        (r#"{"error_page": "busy.html"}"#, r#"HERDGATE.error_page is "busy.html", but must be a path"#),
        ("[]", "HERDGATE is [], but must be a table"),
        ("beta = 1", "HERDGATE must be a table or JSON text"),
    ] {
        let message = Settings::from_json(json).unwrap_err().0;
        assert!(message.starts_with(expected), "{json} gave: {message}");
    }
}

#[test]
fn values_are_read_as_people_type_them() {
    let json = "\u{feff}{\r\n\"memory\": \" 1.5 mib \", \"ttl\": \"5M\", \"purge_lag\": 0.5, \"beta\": \"2\",
        \"origin\": {\"timeout\": \"1m 30s\"}, \"credential_headers\": \" X-Token \"}\r\n";
    let settings = Settings::from_json(json).unwrap();
    assert_eq!((settings.memory, settings.max_object), (3 << 19, 3 << 18));
    assert_eq!((settings.purge_lag, settings.origin().timeout), (Span(500), Span::secs(90)));
    assert_eq!((settings.defaults.ttl, settings.defaults.beta), (Some(Span::secs(300)), 2.0));
    assert_eq!(settings.defaults.credential_headers, ["x-token"]);
}

#[test]
fn the_first_matching_rule_wins_and_inherits_the_top_level() {
    let settings = Settings::from_json(
        r#"{"beta": 3, "ttl": 9, "rules": [
            {"path": ["/admin/*", "/", "*.php"], "ttl": 1},
            {"host": "*.Example.com/", "ttl": 2},
            {"path": "/café", "ttl": 3}]}"#,
    )
    .unwrap();
    for (host, path, ttl) in [
        ("a.example.com", "/admin/x", 1),
        ("other", "/%61dmin/", 1),
        ("other", "/", 1),
        ("other", "/a/b.php", 1),
        ("a.example.com", "/admin", 2),
        ("other", "/caf%C3%A9", 3),
        ("example.com", "/x", 9),
    ] {
        let rule = settings.rule(host, path);
        assert_eq!((rule.ttl, rule.beta), (Some(Span::secs(ttl)), 3.0), "{host}{path}");
    }
}

#[test]
fn a_rule_replaces_a_list_unless_it_names_it_with_dots() {
    use CookieRole::*;
    let settings = Settings::from_json(
        r#"{"ignore_cookies": ["...", "theme"], "key_headers": "A", "credential_headers": "X-Who", "rules": [
            {"ignore_cookies": "font", "key_headers": ["...", "B", "a"], "credential_headers": "X-Me"},
            {"only_cookies": ["sid", "_ga"], "key_cookies": "theme"}]}"#,
    )
    .unwrap();
    let roles = |rule: &Rule| ["_ga", "theme", "font", "sid"].map(|name| rule.cookie_role(name));
    assert_eq!(roles(&settings.defaults), [Ignored, Ignored, Personal, Personal]);
    assert_eq!(roles(&settings.rules[0]), [Personal, Personal, Ignored, Personal]);
    assert_eq!(roles(&settings.rules[1]), [Personal, Keyed, Ignored, Personal]);
    assert_eq!(settings.rules[0].key_headers, ["a", "b"]);
    assert_eq!(settings.rules[0].credential_headers, ["x-who", "x-me"]);

    let settings =
        Settings::from_json(r#"{"only_cookies": "sid", "rules": {"ignore_cookies": "*"}}"#).unwrap();
    assert_eq!(roles(&settings.rules[0]), [Ignored; 4]);
}

#[test]
fn credentials_are_known_by_the_shape_of_their_names() {
    let credentials = "authorization x-api-key apikey x_auth_token cf-access-jwt-assertion cf-access-client-secret \
        x-session-id x-sid private-token x-csrftoken ocp-apim-subscription-key x-password x-ms-client-principal";
    let others = "host accept sec-websocket-key sec-fetch-user user-agent x-requested-with x-playback-session-id \
        cf-ray cdn-loop x-real-ip x-author x-sidebar x-bypass next-router-state-tree traceparent keep-alive origin";
    for (names, expected) in [(credentials, true), (others, false)] {
        names.split(' ').for_each(|name| assert_eq!(Rule::default().is_credential(name), expected, "{name}"));
    }
}

#[test]
fn the_fingerprint_follows_what_may_be_shared_and_nothing_else() {
    let fingerprint =
        |keys: &str| Settings::from_json(&format!("{{{keys}}}")).unwrap().defaults.fingerprint();
    let values = [
        ("ttl negative_ttl force_ttl max_ttl stale_while_revalidate stale_if_error", "7"),
        (
            "ignore_query only_query ignore_cookies only_cookies key_cookies drop_set_cookies bypass_cookies",
            r#""a""#,
        ),
        ("credential_headers key_headers ignore_vary", r#""a""#),
        ("cache_post", "true"),
    ];
    let mut seen = vec![fingerprint("")];
    for (key, value) in
        values.into_iter().flat_map(|(keys, value)| keys.split(' ').map(move |key| (key, value)))
    {
        let new = fingerprint(&format!(r#""{key}": {value}"#));
        assert!(!seen.contains(&new), "{key}");
        seen.push(new);
    }
    assert_eq!(fingerprint(r#""beta": 2, "jitter": 0, "ignore_cookies": "...""#), seen[0]);
    assert_eq!(fingerprint(r#""only_query": ["a", "b"]"#), fingerprint(r#""only_query": ["b", "a"]"#));
}

#[test]
fn a_review_names_what_cannot_work_and_the_worker_still_runs_it() {
    for (json, expected) in [
        (r#"{"rules": [{"path": "/a/*"}, {"path": "/a/b/*"}]}"#, "HERDGATE.rules[1] is hidden by rules[0]"),
        (
            r#"{"rules": [{"path": "/*"}, {"path": "*.css", "host": "a"}]}"#,
            "HERDGATE.rules[1] is hidden by rules[0]",
        ),
        (
            r#"{"rules": [{"host": "*.a"}, {"path": "/b"}, {"host": ["x.a", "y"], "path": "/b"}]}"#,
            "by rules[0] and rules[1]",
        ),
        (
            r#"{"memory": "8MiB", "max_object": "6MiB"}"#,
            "max_object is 6291456 bytes, but memory cuts it to 4194304",
        ),
        (
            r#"{"ignore_cookies": ["...", "csrftoken"], "rules": [{}]}"#,
            r#"HERDGATE.ignore_cookies has "csrftoken", which looks"#,
        ),
        (
            r#"{"rules": [{"ignore_cookies": "connect.*"}]}"#,
            r#"rules[0].ignore_cookies has "connect.*", which covers connect.sid"#,
        ),
    ] {
        let message = review(json).unwrap_err().0;
        assert!(message.contains(expected) && !message.contains('\n'), "{json} gave: {message}");
        assert!(Settings::from_json(json).is_ok());
    }
    for json in [
        r#"{"memory": "4MiB", "ignore_cookies": ["...", "wp-settings-*", "comment_author_*", "_hjSession_*"]}"#,
        r#"{"rules": [{"path": "/a/b/*"}, {"path": "/a/*"}, {"path": ["/a/c", "/a"]}, {"host": "x"}, {}]}"#,
    ] {
        assert_eq!(review(json), Ok(vec![]), "{json}");
    }
    for (json, place) in [
        (r#"{"ignore_cookies": ["...", "*"], "rules": [{}]}"#, "HERDGATE.ignore_cookies"),
        (r#"{"rules": [{"path": "/a"}, {"ignore_cookies": "*"}]}"#, "HERDGATE.rules[1].ignore_cookies"),
    ] {
        assert!(matches!(&review(json).unwrap()[..], [risk] if risk.starts_with(place)), "{json}");
    }
}

#[test]
fn the_manual_lists_exactly_what_is_ignored_by_default() {
    let manual = include_str!("../../docs/settings.md").split("## Ignored by default").nth(1).unwrap();
    let listed = |parameters: bool| {
        let rows = manual
            .lines()
            .filter(|row| row.starts_with("| ") && row.starts_with("| Parameters") == parameters);
        Patterns::from_iter(rows.flat_map(|row| row.split('`').skip(1).step_by(2)))
    };
    let Rule { ignore_cookies, ignore_query, .. } = Rule::default();
    assert_eq!(Vec::from_iter(listed(false).texts()), Vec::from_iter(ignore_cookies.texts()));
    assert_eq!(Vec::from_iter(listed(true).texts()), Vec::from_iter(ignore_query.texts()));
}

#[test]
fn a_quota_is_read_as_people_type_it() {
    for (text, quota, seconds) in
        [("60/min", 60, 60), (" 5 / S ", 5, 1), ("100/10s", 100, 10), ("1000/Day", 1000, 86_400)]
    {
        let settings = Settings::from_json(&format!(
            r#"{{"origin": {{"max_rate": "{text}", "max_concurrency": " Auto"}}}}"#
        ))
        .unwrap();
        let Origin { max_rate, burst, max_concurrency, .. } = **settings.origin();
        assert_eq!(
            (max_rate, burst, max_concurrency),
            (Some(Rate { quota: quota.into(), window: Span::secs(seconds) }), quota, None)
        );
    }
}

#[test]
fn an_error_never_repeats_what_may_be_an_origins_key() {
    for origin in [
        r#"{"headers": ["X-Key: s3cret"]}"#,
        r#"{"headers": "X-Key: s3cret"}"#,
        r#"{"header": {"X-Key": "s3cret"}}"#,
        r#"{"headers": {"X-Key": {"value": "s3cret"}}}"#,
        r#"{"url": "https://api.example.com/?key=s3cret"}"#,
    ] {
        let error = Settings::from_json(&format!(r#"{{"origins": {{"api": {origin}}}}}"#)).unwrap_err().0;
        assert!(error.contains("origins.api") && !error.contains("s3cret"), "{error}");
    }
}
