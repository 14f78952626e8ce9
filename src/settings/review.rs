//! Settings that are valid, but cannot do what their writer meant. `herdgate check` refuses them before a deploy.
//! A running Worker accepts them, because refusing would turn the whole cache off.

use super::{Pattern, Patterns, Rule, Settings, SettingsError, looks_like_session, names::COMMON_SESSIONS};

/// Reads settings as the Worker does, and then names every mistake in them, one a line. With none, gives their [`risks`].
pub fn review(text: &str) -> Result<Vec<String>, SettingsError> {
    let settings = Settings::from_json(text)?;
    let mistakes = mistakes(&settings);
    if mistakes.is_empty() { Ok(risks(&settings)) } else { Err(SettingsError(mistakes.join("\n"))) }
}

/// Settings that are right for some sites and break others, each as a sentence. They stop no deploy.
pub fn risks(settings: &Settings) -> Vec<String> {
    let ignores_all = |rule: &Rule| rule.ignore_cookies.texts().any(|text| text == "*");
    let risk = |name: &str| {
        format!(
            "{name}.ignore_cookies has \"*\", which ignores every session and CSRF cookie: members get the guests' page, and \
             a form's token is shared. Use only_cookies, with the cookies that matter or none: it stores no page that sets one"
        )
    };
    if ignores_all(&settings.defaults) {
        return vec![risk("HERDGATE")];
    }
    let rules = settings.rules.iter().enumerate().filter(|(_, rule)| ignores_all(rule));
    rules.map(|(index, _)| risk(&format!("HERDGATE.rules[{index}]"))).collect()
}

/// Each mistake in valid settings, as a sentence.
pub fn mistakes(settings: &Settings) -> Vec<String> {
    let mut mistakes = Vec::new();
    if let Some(asked) = settings.asked_max_object.filter(|asked| *asked > settings.max_object) {
        mistakes.push(format!(
            "HERDGATE.max_object is {asked} bytes, but memory cuts it to {}: a body may take half of memory at most. \
             Raise memory or lower max_object",
            settings.max_object
        ));
    }
    mistakes.extend(ignored_sessions(&settings.defaults, &Patterns::default(), "HERDGATE"));
    for (index, rule) in settings.rules.iter().enumerate() {
        let name = format!("HERDGATE.rules[{index}]");
        if let Some(earlier) = hidden_by(rule, &settings.rules[..index]) {
            mistakes.push(format!(
                "{name} is hidden by {earlier}: the first rule that matches wins, so it never applies. Move it up"
            ));
        }
        mistakes.extend(ignored_sessions(rule, &settings.defaults.ignore_cookies, &name));
    }
    mistakes
}

/// The earlier rules that between them take every request that `rule` covers, if they do.
fn hidden_by(rule: &Rule, earlier: &[std::rc::Rc<Rule>]) -> Option<String> {
    fn each(patterns: &Patterns) -> impl Iterator<Item = &str> {
        patterns.texts().chain(patterns.is_empty().then_some("*"))
    }
    let mut hides = vec![false; earlier.len()];
    for (host, path) in each(&rule.host).flat_map(|host| each(&rule.path).map(move |path| (host, path))) {
        // Every path starts with a slash, so `/*` also takes all that `*.css` does.
        let is_all = |other: &Rule| other.path.texts().any(|text| text == "/*");
        let takes = |other: &Rule| other.covers(host, if is_all(other) { "/" } else { path });
        hides[earlier.iter().position(|other| takes(other))?] = true;
    }
    let names: Vec<String> =
        (0..earlier.len()).filter(|at| hides[*at]).map(|at| format!("rules[{at}]")).collect();
    Some(names.join(" and "))
}

/// A bare `*` is only one of the [`risks`]: it is right for pages that depend on no cookie, and 0.1.0's recipes had it.
fn ignored_sessions(rule: &Rule, inherited: &Patterns, name: &str) -> Vec<String> {
    let is_new = |text: &&str| *text != "*" && inherited.texts().all(|other| other != *text);
    let mistake = |text: &str| {
        let pattern = Pattern::new(text);
        let cookie = [text]
            .into_iter()
            .chain(COMMON_SESSIONS)
            .find(|cookie| pattern.matches(cookie) && looks_like_session(cookie))?;
        let covers = if cookie == text { String::new() } else { format!(" covers {cookie}, which") };
        Some(format!(
            "{name}.ignore_cookies has \"{text}\", which{covers} looks like a session or a CSRF token: visitors would \
             share a page made for one of them. Remove it, or name the cookies that matter in only_cookies"
        ))
    };
    rule.ignore_cookies.texts().filter(is_new).filter_map(mistake).collect()
}
