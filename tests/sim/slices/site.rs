//! An origin of large files. Every byte follows from the edition and the offset, so any answer can be checked.

use herdgate::{
    model::{Fields, Headers},
    platform::Blob,
    policy::Span,
    sim::{Config, Fetch, Page, Piece, Received, Request, World},
};
use std::{
    cell::{Cell, RefCell},
    ops::Range,
    rc::Rc,
};

/// `max_object`, and so the size of a slice.
pub(super) const SLICE: usize = 320 << 10;
/// Six slices and a short one.
pub(super) const LENGTH: usize = 6 * SLICE + 12_345;
/// The pages with keys below this are files.
pub(super) const FILES: u32 = 100;
const CHUNK: usize = 128 << 10;

type Change = Box<dyn Fn(&Fetch, &mut Page)>;

pub(super) struct Site {
    pub(super) edition: Cell<u32>,
    pub(super) length: Cell<usize>,
    pub(super) has_ranges: Cell<bool>,
    /// The status and the range of each answer for a file.
    pub(super) sent: RefCell<Vec<(u16, Range<usize>)>>,
    change: RefCell<Change>,
}

pub(super) fn config() -> Config {
    let mut config = Config::default();
    (config.settings.memory, config.settings.max_object) = (4 << 20, SLICE);
    (config.server.latency, config.rule().beta) = (Span(50), 0.0);
    config
}

pub(super) fn bytes(edition: u32, range: Range<usize>) -> Vec<u8> {
    range.map(|at| ((at as u32).wrapping_mul(0x9e37_79b9) >> 24) as u8 ^ edition as u8).collect()
}

pub(super) fn range_of(range: Range<usize>) -> Request {
    Request::page(0).with("range", &format!("bytes={}-{}", range.start, range.end - 1))
}

/// The edition that a response names.
pub(super) fn edition(headers: &Headers) -> u32 {
    headers.value("x-edition").and_then(|edition| edition.parse().ok()).expect("an edition")
}

/// Whether a client got these bytes of the edition that its response names.
pub(super) fn holds(received: &Received, range: Range<usize>) -> bool {
    received.body.as_ref().is_ok_and(|body| *body == bytes(edition(&received.headers), range))
}

impl Site {
    pub(super) fn start(config: Config) -> (World, Rc<Site>) {
        let (world, change) =
            (World::new(config), RefCell::new(Box::new(|_: &Fetch, _: &mut Page| {}) as Change));
        let (edition, length, has_ranges, sent) = (1.into(), LENGTH.into(), true.into(), RefCell::default());
        let site = Rc::new(Site { edition, length, has_ranges, sent, change });
        let script = site.clone();
        world.script(move |fetch, page| {
            if fetch.key < Some(FILES) && fetch.method != "POST" {
                script.answer(fetch, page);
            }
        });
        (world, site)
    }

    /// Has `change` amend every answer for a file.
    pub(super) fn amend(&self, change: impl Fn(&Fetch, &mut Page) + 'static) {
        drop(self.change.replace(Box::new(change)));
    }

    /// How many answers have had this status.
    pub(super) fn count(&self, status: u16) -> usize {
        self.sent.borrow().iter().filter(|(other, _)| *other == status).count()
    }

    /// How many answers were the one byte of an assembler's trial.
    pub(super) fn trials(&self) -> usize {
        self.sent.borrow().iter().filter(|it| **it == (206, 0..1)).count()
    }

    fn answer(&self, fetch: &Fetch, page: &mut Page) {
        let (edition, length) = (self.edition.get(), self.length.get());
        let tag = format!("\"{edition}\"");
        let asked = fetch.headers.value("range").filter(|_| self.has_ranges.get()).and_then(|field| {
            let (first, last) = field.strip_prefix("bytes=")?.split_once('-')?;
            Some(first.parse().ok()?..last.parse().map_or(length, |last: usize| length.min(last + 1)))
        });
        let (status, range) = match asked {
            _ if fetch.headers.value("if-none-match") == Some(&tag) => (304, 0..0),
            Some(range) if range.is_empty() => (416, 0..0),
            Some(range) => (206, range),
            None => (200, 0..length),
        };
        if status == 206 {
            page.headers.set("content-range", &format!("bytes {}-{}/{length}", range.start, range.end - 1));
        }
        if status != 304 {
            page.headers.set("content-length", &range.len().to_string());
        }
        for (name, value) in
            [("etag", &*tag), ("x-edition", &edition.to_string()), ("accept-ranges", "bytes")]
        {
            page.headers.set(name, value);
        }
        let chunk = |at: usize| Piece::Bytes(Blob::new(bytes(edition, at..range.end.min(at + CHUNK))));
        page.body = range.clone().step_by(CHUNK).flat_map(|at| [Piece::Pause(Span(10)), chunk(at)]).collect();
        page.status = status;
        self.change.borrow()(fetch, page);
        self.sent.borrow_mut().push((page.status, range));
    }
}
