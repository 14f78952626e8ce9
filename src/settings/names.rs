//! What the name of a cookie, a parameter or a header says about it, where the settings say nothing.

use super::Patterns;

/// Cookies that third parties' scripts keep, which say nothing about what a visitor may see. In order: analytics
/// and advertising, consent banners, chat and payment widgets, and Cloudflare's own.
const IGNORED_COOKIES: &str = "\
    _ga _ga_* _gid _gat _gat_* _gac_* _gcl_* _dc_gtm_* __utm* __gads __gpi __eoi _fbp _fbc _hj* _clck _clsk \
    _uetsid _uetvid _uetmsclkid _pk_* _ttp _tt_enable_cookie ttcsid* _pin_unauth _epik _scid _scid_r _sctr \
    _rdt_uuid li_fat_id _ym_* __hstc __hssc __hssrc hubspotutk _mkto_trk ajs_anonymous_id ajs_user_id \
    ajs_group_id AMP_* amplitude_id* mp_*_mixpanel ph_*_posthog _hp2_* _sp_id.* _sp_ses.* AMCV_* AMCVS_* s_cc \
    s_sq sbjs_* tk_ai tk_qs __kla_id _dd_s _vwo_* _vis_opt_* __qca cto_bundle \
    OptanonConsent OptanonAlertBoxClosed OTAdditionalConsentString OTGPPConsent eupubconsent* euconsent* \
    addtl_consent usprivacy CookieConsent cookieyes-consent cky-* cookielawinfo-* CookieLawInfoConsent \
    viewed_cookie_policy cookie_notice_accepted cmplz_* moove_gdpr_popup borlabs-cookie real_cookie_banner* \
    wp_consent_* _iub_cs-* didomi_token axeptio_* osano_consentmanager* cookieconsent_status cc_cookie \
    CookieControl CookieScriptConsent CookieInformationConsent cookiehub klaro tarteaucitron notice_behavior \
    notice_preferences notice_gdpr_prefs cmapi_* consentUUID FCCDCF FCNEC __hs_cookie_cat_pref \
    intercom-id-* intercom-session-* intercom-device-id-* crisp-client* __zlcmid drift_aid driftt_aid \
    drift_campaign_refresh messagesUtk TawkConnectionTime twk_* __lc_cid __lc_cst __stripe_mid __stripe_sid \
    __cf_bm _cfuvid cf_clearance __cflb __cfruid __cfwaitingroom";

/// Parameters that differ for every click on a link, and that only scripts in the page read.
const IGNORED_PARAMETERS: &str = "fbclid gclid gclsrc dclid gbraid wbraid srsltid _ga _gl msclkid twclid ttclid \
    yclid li_fat_id igshid igsh epik rdt_cid ScCid mc_eid mkt_tok _hsenc _kx";

const CREDENTIAL_PARTS: [&str; 15] = [
    "auth",
    "token",
    "key",
    "sess",
    "secret",
    "passw",
    "passphrase",
    "passcode",
    "credential",
    "jwt",
    "bearer",
    "signature",
    "hmac",
    "assertion",
    "principal",
];
const CREDENTIAL_WORDS: [&str; 7] = ["sid", "sig", "otp", "pass", "pwd", "login", "ticket"];

const TOKEN_PARTS: [&str; 4] = ["csrf", "xsrf", "antiforgery", "token"];
const SESSION_PARTS: [&str; 7] = ["sess", "auth", "jwt", "logged", "login", "remember", "identity"];
/// Sessions that a short pattern such as `connect.*` covers without looking like one itself.
pub(super) const COMMON_SESSIONS: [&str; 8] = [
    "connect.sid",
    "sessionid",
    "csrftoken",
    "PHPSESSID",
    "JSESSIONID",
    "laravel_session",
    "XSRF-TOKEN",
    "wordpress_logged_in_0",
];

pub(super) fn ignored_cookies() -> Patterns {
    IGNORED_COOKIES.split(' ').collect()
}

pub(super) fn ignored_parameters() -> Patterns {
    IGNORED_PARAMETERS.split(' ').collect()
}

/// Whether a word of `name` is one of `words` or holds one of `parts`.
fn has_shape(name: &str, parts: &[&str], words: &[&str]) -> bool {
    let holds = |word: &[u8], part: &[u8]| word.windows(part.len()).any(|it| it[0] == part[0] && it == part);
    name.as_bytes().split(|byte| !byte.is_ascii_alphabetic()).filter(|word| word.len() > 2).any(|word| {
        !matches!(word, b"author" | b"authority")
            && (words.iter().any(|other| other.as_bytes() == word)
                || parts.iter().any(|part| holds(word, part.as_bytes())))
    })
}

/// Whether browsers, media players or Cloudflare send this header of their own accord. Some have the shape of a
/// credential, as `Sec-WebSocket-Key` does. The rest are here so that a hit need not look closer at them.
fn is_ordinary(header: &str) -> bool {
    match header.as_bytes() {
        [b's', b'e', b'c', b'-', ..] | [b'i', b'f', b'-', ..] => true,
        [b'a', ..] => header.starts_with("accept"),
        [b'c', b'f', ..] => matches!(header, "cf-connecting-ip" | "cf-ipcountry" | "cf-ray" | "cf-visitor"),
        [b'x', ..] => matches!(header, "x-forwarded-proto" | "x-real-ip" | "x-playback-session-id"),
        _ => matches!(
            header,
            "host"
                | "user-agent"
                | "referer"
                | "cookie"
                | "connection"
                | "priority"
                | "cache-control"
                | "origin"
                | "upgrade-insecure-requests"
                | "cmcd-session"
                | "idempotency-key"
        ),
    }
}

/// Whether a request header, named in lower case, has the shape of a credential. A wrong yes costs hits, and a
/// wrong no shares a private page, so this leans to yes.
pub fn looks_like_credential(header: &str) -> bool {
    !is_ordinary(header) && has_shape(header, &CREDENTIAL_PARTS, &CREDENTIAL_WORDS)
}

/// Whether a cookie is named like a CSRF token.
pub fn is_named_like_token(cookie: &str) -> bool {
    has_shape(&cookie.to_ascii_lowercase(), &TOKEN_PARTS, &[])
}

/// Whether a cookie is named like a session or a CSRF token.
pub fn is_named_like_session(cookie: &str) -> bool {
    is_named_like_token(cookie) || has_shape(&cookie.to_ascii_lowercase(), &SESSION_PARTS, &["sid"])
}

/// Whether a cookie is named like a session or a CSRF token, and is not one that a widget is known to keep.
pub fn looks_like_session(cookie: &str) -> bool {
    is_named_like_session(cookie) && !ignored_cookies().matches(cookie)
}
