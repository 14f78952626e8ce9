//! How a flight ends. The same words serve within an isolate, within an object, and between the two.

use super::{Address, Audience, Failure, Headers, Meta, Reason, Tier};
use serde::{Deserialize, Serialize};
use std::rc::Rc;

/// What everyone who waited for a flight learns. The first two come with a body.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ending {
    /// A tier had this entry.
    Found(Rc<Meta>, Tier),
    /// The origin gave this entry, which a new `Vary` can put at another address than the flight's.
    Filled {
        /// Where it belongs.
        address: Address,
        /// The entry.
        meta: Rc<Meta>,
        /// Whether the origin answered with a 304.
        revalidated: bool,
    },
    /// The key varies on these headers, and not on those that the flight assumed.
    Vary(Vec<String>),
    /// Answers to this audience cannot be shared.
    Pass(Reason, Audience),
    /// The fill failed. Unless it was anonymous, the error may be that one visitor's.
    Failed(Failure, Audience),
    /// Nothing was learnt: look again.
    Again,
}

impl Ending {
    /// The ending of a fill that the gate refused. It refuses background work first, so unless the fill was for a
    /// client, that counts as [one visitor's](Ending::one_visitors).
    pub fn refused(refusal: Failure, was_for_a_client: bool) -> Ending {
        if was_for_a_client {
            Ending::Failed(refusal, Audience::Anonymous)
        } else {
            Ending::one_visitors(refusal)
        }
    }

    /// A failure that may be one visitor's alone. It leaves no back-off, and those who waited try for themselves.
    pub fn one_visitors(failure: Failure) -> Ending {
        Ending::Failed(failure, Audience::Credentials)
    }

    /// The entry, if there is one.
    pub fn meta(&self) -> Option<&Rc<Meta>> {
        let (Ending::Found(meta, _) | Ending::Filled { meta, .. }) = self else { return None };
        Some(meta)
    }

    /// The same ending with a change to its entry.
    pub fn amended(mut self, change: impl FnOnce(&mut Meta)) -> Ending {
        if let Ending::Found(meta, _) | Ending::Filled { meta, .. } = &mut self {
            change(Rc::make_mut(meta));
        }
        self
    }
}

/// The head of the origin's answer, for the one client whose request it answers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Own {
    /// The status code.
    pub status: u16,
    /// The origin's own status: 304 where this is a revalidated entry.
    pub origin_status: u16,
    /// The headers, with any `Set-Cookie`.
    pub headers: Headers,
    /// Why nobody else may have it, if that is so and it is no outage.
    pub unshared: Option<Reason>,
}
