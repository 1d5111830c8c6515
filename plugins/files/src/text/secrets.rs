//! Masking text before it is cut, since the host can mask only whole secrets.

use std::borrow::Cow;

pub fn masked(text: &[u8]) -> Cow<'_, [u8]> {
    // Unit tests have no host.
    let masked = if cfg!(test) { None } else { dsh_sdk::context::mask(text) };
    masked.map_or(text.into(), Into::into)
}
