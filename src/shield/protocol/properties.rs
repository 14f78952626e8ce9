use super::*;
use crate::testing::{Framer, damage, damaged, meta, seeded};
use proptest::{prelude::*, sample::Index};
use serde::de::DeserializeOwned;

/// Bytes that often read as a message: postcard's tags and lengths are small numbers.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    any::<u64>().prop_map(|seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut byte = |at| match (at, random.u8(..10)) {
            (0, _) => random.u8(..20),
            (_, 0) => random.u8(..),
            (_, 1 | 2) => random.u8(..8),
            _ => random.u8(..2),
        };
        (0..160).map(&mut byte).collect()
    })
}

/// A message of any kind, with no list of kinds here to fall out of date.
fn message<M: DeserializeOwned + fmt::Debug>() -> impl Strategy<Value = M> {
    noise().prop_filter_map("not a message", |bytes| postcard::from_bytes(&bytes).ok())
}

fn reply() -> impl Strategy<Value = Reply> {
    prop_oneof![4 => message(), 1 => meta().prop_map(|meta| Reply::Entry { meta, awaited: true })]
}

fn config() -> ProptestConfig {
    ProptestConfig { max_local_rejects: u32::MAX, ..seeded() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn messages_arrive_as_they_were_sent(sent in (message::<Request>(), reply()), body: Vec<u8>) {
        let frame = Blob::frame(&Framer, PROTOCOL, &sent, &Blob::new(body.clone()));
        let (read, read_body) = frame.unframe::<(Request, Reply)>(PROTOCOL).unwrap();
        prop_assert_eq!((format!("{read:?}"), read_body.to_vec()), (format!("{sent:?}"), body));
    }

    #[test]
    fn a_message_cut_short_or_of_another_version_is_refused(sent in message::<Request>(), cut: Index, version: u8) {
        let frame = Blob::frame(&Framer, version, &sent, &Blob::default());
        prop_assert_eq!(frame.unframe::<Request>(PROTOCOL).is_some(), version == PROTOCOL);
        prop_assert!(frame.slice(0..cut.index(frame.len())).unframe::<Request>(version).is_none());
    }

    #[test]
    fn a_damaged_message_never_reaches_past_its_frame(sent in (message::<Request>(), reply()), damage in damage()) {
        let frame = damaged(&Blob::frame(&Framer, PROTOCOL, &sent, &Blob::new(vec![0; 8])), &damage);
        if let Some((_, body)) = frame.unframe::<(Request, Reply)>(PROTOCOL) {
            prop_assert!(body.len() < frame.len() && frame.to_vec().ends_with(&body.to_vec()));
        }
    }
}
