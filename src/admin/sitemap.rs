//! Sitemaps and sitemap index files (sitemaps.org), in XML or as plain lines.

use quick_xml::{Reader, escape::unescape, events::Event};

/// What a sitemap lists.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Listing {
    pub(super) pages: Vec<String>,
    pub(super) sitemaps: Vec<String>,
}

pub(super) fn parse(text: &str) -> Result<Listing, String> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let mut listing = Listing::default();
    if text.is_empty() {
        return Err("it is empty".into());
    }
    if !text.starts_with('<') {
        listing.pages =
            text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect();
        return Ok(listing);
    }
    let mut reader = Reader::from_str(text);
    let (mut depth, mut is_index) = (0_usize, false);
    let not_xml = |error: &dyn std::fmt::Display| format!("it is not well-formed XML: {error}");
    loop {
        match reader.read_event().map_err(|error| not_xml(&error))? {
            Event::Start(tag) if depth == 0 => {
                let root = tag.local_name();
                is_index = root.as_ref() == "sitemapindex";
                if !is_index && root.as_ref() != "urlset" {
                    return Err("it is neither a <urlset> nor a <sitemapindex>".into());
                }
                depth = 1;
            }
            // The locations of images and videos lie deeper.
            Event::Start(tag) if depth == 2 && tag.local_name().as_ref() == "loc" => {
                let span = reader.read_to_end(tag.name()).map_err(|error| not_xml(&error))?;
                let raw = text.get(span.start as usize..span.end as usize).unwrap_or_default().trim();
                let url = match raw.strip_prefix("<![CDATA[").and_then(|rest| rest.strip_suffix("]]>")) {
                    Some(literal) => literal.into(),
                    // Generators often leave an & unescaped.
                    None => unescape(raw).unwrap_or(raw.into()),
                };
                if is_index { &mut listing.sitemaps } else { &mut listing.pages }.push(url.trim().to_owned());
            }
            Event::Start(_) => depth += 1,
            Event::End(_) => depth = depth.saturating_sub(1),
            Event::Eof if depth > 0 => return Err("it is cut short".into()),
            Event::Eof => return Ok(listing),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_pages_as_generators_write_them() {
        let xml = "\u{feff}\r\n<?xml version='1.0'?><urlset><!-- <url><loc>/no</loc></url> -->
            <url><loc> /a?x=1&amp;y=2 </loc><image:image><image:loc>/no.png</image:loc></image:image></url>
            <url><loc><![CDATA[/b?x&y]]></loc></url></urlset>";
        assert_eq!(parse(xml).unwrap().pages, ["/a?x=1&y=2", "/b?x&y"]);
        assert_eq!(parse("/a\r\n\r\n /b \r\n").unwrap().pages, ["/a", "/b"]);
        assert_eq!(
            parse("<sitemapindex><sitemap><loc>/s.xml</loc></sitemap></sitemapindex>").unwrap().sitemaps,
            ["/s.xml"]
        );
    }

    #[test]
    fn refuses_what_is_no_sitemap() {
        assert_eq!(parse("<urlset><url><loc>/a</loc></url>"), Err("it is cut short".into()));
        assert!(parse("<html><body>Not found</body></html>").unwrap_err().contains("neither"));
    }
}
