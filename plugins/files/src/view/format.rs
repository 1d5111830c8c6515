//! Tells text, pictures and other binaries apart by their first bytes.

use crate::text::Document;

const SAMPLE_BYTES: usize = 8192;

/// An offset, the bytes there, and what they mark. Some are plain words, so a signature only names
/// a file that is already known to be binary.
const SIGNATURES: &[(usize, &[u8], &str)] = &[
    (0, b"\x7FELF", "ELF executable"),
    (0, b"\xCF\xFA\xED\xFE", "Mach-O executable"),
    (0, b"MZ", "Windows executable"),
    (0, b"\0asm", "WebAssembly"),
    (0, b"PK\x03\x04", "zip archive"),
    (0, b"\x1F\x8B", "gzip"),
    (0, b"BZh", "bzip2"),
    (0, b"\xFD7zXZ\0", "xz"),
    (0, b"\x28\xB5\x2F\xFD", "zstd"),
    (257, b"ustar", "tar archive"),
    (0, b"SQLite format 3\0", "SQLite database"),
    (0, b"PAR1", "Parquet"),
    (0, b"BM", "BMP image"),
    (0, b"\xFF\xFE\0\0", "UTF-32LE text"),
    (0, b"\0\0\xFE\xFF", "UTF-32BE text"),
];

#[derive(Debug, PartialEq)]
pub enum Format {
    Text,
    /// A picture that models can see, with its media type.
    Image(&'static str),
    /// Anything else, with its kind if that is known.
    Binary(Option<&'static str>),
}

impl Format {
    pub fn detect(head: &[u8]) -> Self {
        let head = &head[..head.len().min(SAMPLE_BYTES)];
        let has =
            |offset: usize, magic: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(magic));
        if has(0, b"\x89PNG\r\n\x1A\n") {
            Self::Image("image/png")
        } else if has(0, b"\xFF\xD8\xFF") {
            Self::Image("image/jpeg")
        } else if (has(0, b"GIF87a") || has(0, b"GIF89a")) && head.contains(&0) {
            Self::Image("image/gif")
        } else if has(0, b"RIFF") && has(8, b"WEBP") {
            Self::Image("image/webp")
        } else if has(0, b"%PDF-") {
            Self::Binary(Some("PDF"))
        } else if is_mostly_text(&Document::decode(head).text) {
            Self::Text
        } else {
            Self::Binary(
                SIGNATURES.iter().find(|(offset, magic, _)| has(*offset, magic)).map(|found| found.2),
            )
        }
    }
}

/// Text may be 1% NUL, as after a crash, and 30% other stray bytes, as in Latin-1.
fn is_mostly_text(sample: &[u8]) -> bool {
    // Too few for a share to mean anything.
    const FEW: usize = 4;
    let nuls = sample.iter().filter(|&&byte| byte == 0).count();
    let controls = sample.iter().filter(|byte| matches!(byte, 1..=6 | 14..=26 | 28..=31)).count();
    let invalid: usize = sample.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    nuls * 100 <= sample.len() && controls + invalid <= FEW.max(sample.len() * 3 / 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn goes_by_content() {
        let cases: &[(&[u8], Format)] = &[
            (b"", Format::Text),
            (b"\xA3\n", Format::Text),
            (b"\x1B[31mred\x1B[0m\r\n", Format::Text),
            (b"\xFF\xFEa\0b\0", Format::Text),
            (b"GIF89a is a format", Format::Text),
            (b"BMW", Format::Text),
            (&[&[b'a'; 200][..], b"\0"].concat(), Format::Text),
            (b"\x89PNG\r\n\x1A\n", Format::Image("image/png")),
            (b"\xFF\xD8\xFF\xE0", Format::Image("image/jpeg")),
            (b"GIF89a\x01\0", Format::Image("image/gif")),
            (b"RIFF\0\0\0\0WEBP", Format::Image("image/webp")),
            (b"%PDF-1.7\n", Format::Binary(Some("PDF"))),
            (b"\x7FELF\x02\x01\0\0", Format::Binary(Some("ELF executable"))),
            (b"\xFF\xFE\0\0a\0\0\0", Format::Binary(Some("UTF-32LE text"))),
            (&[0x90; 64], Format::Binary(None)),
        ];
        for (head, expected) in cases {
            assert_eq!(Format::detect(head), *expected, "{}", head.escape_ascii());
        }
    }
}
