//! Converts a file to UTF-8 and back without changing a byte, however malformed it is.

use std::borrow::Cow;

/// An encoding, as told by the byte order mark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Utf8,
    Utf8Bom,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    /// How much of a file's start [`Self::detect`] looks at.
    pub const TELLING_BYTES: u64 = 4;

    pub fn detect(bytes: &[u8]) -> Self {
        match bytes {
            [0xEF, 0xBB, 0xBF, ..] => Self::Utf8Bom,
            // The mark of UTF-32LE begins with that of UTF-16LE.
            [0xFF, 0xFE, 0, 0, ..] => Self::Utf8,
            [0xFF, 0xFE, ..] => Self::Utf16Le,
            [0xFE, 0xFF, ..] => Self::Utf16Be,
            _ => Self::Utf8,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Utf8 | Self::Utf8Bom => "UTF-8",
            Self::Utf16Le => "UTF-16LE",
            Self::Utf16Be => "UTF-16BE",
        }
    }

    pub fn is_utf16(self) -> bool {
        matches!(self, Self::Utf16Le | Self::Utf16Be)
    }

    pub fn mark(self) -> &'static [u8] {
        match self {
            Self::Utf8 => b"",
            Self::Utf8Bom => b"\xEF\xBB\xBF",
            Self::Utf16Le => b"\xFF\xFE",
            Self::Utf16Be => b"\xFE\xFF",
        }
    }

    /// Without the mark.
    pub fn encode_into(self, text: &[u8], bytes: &mut Vec<u8>) {
        if self.is_utf16() {
            to_utf16(text, |unit| bytes.extend(self.reorder(unit).to_le_bytes()));
        } else {
            bytes.extend_from_slice(text);
        }
    }

    /// Converts a code unit between this encoding's byte order and little-endian, either way.
    fn reorder(self, unit: u16) -> u16 {
        if self == Self::Utf16Be { unit.swap_bytes() } else { unit }
    }
}

/// A file's text, with what it takes to write it back.
pub struct Document<'a> {
    /// UTF-8 without the mark. Invalid bytes stay, and unpaired surrogates are held as in WTF-8.
    pub text: Cow<'a, [u8]>,
    encoding: Encoding,
    /// The last byte of a UTF-16 file of odd length.
    remainder: &'a [u8],
}

impl<'a> Document<'a> {
    pub fn decode(bytes: &'a [u8]) -> Self {
        let encoding = Encoding::detect(bytes);
        let body = &bytes[encoding.mark().len()..];
        if !encoding.is_utf16() {
            return Self { text: body.into(), encoding, remainder: &[] };
        }
        let (pairs, remainder) = body.as_chunks();
        let units = pairs.iter().map(|&pair| encoding.reorder(u16::from_le_bytes(pair)));
        Self { text: from_utf16(units).into(), encoding, remainder }
    }

    /// The file that holds `text` in this document's encoding.
    pub fn encode(&self, text: &[u8]) -> Vec<u8> {
        let mut bytes = self.encoding.mark().to_vec();
        self.encoding.encode_into(text, &mut bytes);
        bytes.extend_from_slice(self.remainder);
        bytes
    }
}

fn from_utf16(units: impl Iterator<Item = u16>) -> Vec<u8> {
    let mut text = Vec::new();
    for decoded in char::decode_utf16(units) {
        match decoded.map_err(|error| error.unpaired_surrogate()) {
            Ok(character) => text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            Err(unit) => text.extend([0xED, 0x80 | ((unit >> 6) as u8 & 0x3F), 0x80 | (unit as u8 & 0x3F)]),
        }
    }
    text
}

fn to_utf16(text: &[u8], mut emit: impl FnMut(u16)) {
    // The only invalid bytes are those of unpaired surrogates, which arrive one at a time.
    let mut surrogate = Vec::new();
    for chunk in text.utf8_chunks() {
        chunk.valid().encode_utf16().for_each(&mut emit);
        surrogate.extend_from_slice(chunk.invalid());
        if let [_, high, low] = surrogate[..] {
            emit(0xD000 | (u16::from(high & 0x3F) << 6) | u16::from(low & 0x3F));
            surrogate.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn any_file_survives_decoding_and_encoding(
            encoding in select(&[Encoding::Utf8, Encoding::Utf8Bom, Encoding::Utf16Le, Encoding::Utf16Be]),
            body in vec(prop_oneof![any::<u8>(), 0xD8..=0xDF_u8], 0..24),
        ) {
            let file = [encoding.mark(), &body].concat();
            let document = Document::decode(&file);
            prop_assert_eq!(&document.encode(&document.text), &file);
        }
    }
}
