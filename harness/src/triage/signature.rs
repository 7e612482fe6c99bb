//! What makes two failures the same. Nothing in it depends on addresses or line numbers.

use super::Kind;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    pub kind: Kind,
    /// How the target ended, as its parent would see it.
    pub ending: String,
    /// Unknown when the thread or child that failed was not being traced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
}

impl Signature {
    pub fn lacks_stack(&self) -> bool {
        self.place.is_none()
    }

    /// Whether nothing that is known of the two tells them apart.
    pub fn matches(&self, other: &Self) -> bool {
        // An exception is told by its text, which is never missed.
        let may_hide = |blind: &Self, seen: &Self| {
            blind.lacks_stack()
                && (blind.kind == seen.kind || seen.kind == Kind::Crash && blind.kind != Kind::Exception)
        };
        self.ending == other.ending && (self == other || may_hide(self, other) || may_hide(other, self))
    }
}
