//! What `build.rs` put inside this binary.

/// A built file and its SHA-256 in hex.
pub struct Binary {
    pub bytes: &'static [u8],
    pub digest: &'static str,
}

include!(concat!(env!("OUT_DIR"), "/bundled.rs"));

/// The source files at or below a path of the repository, with that path replaced by `new_prefix`.
pub fn sources(path: &str, new_prefix: &str) -> Vec<(String, &'static [u8])> {
    let rename = |&(name, bytes): &(&str, &'static [u8])| {
        Some((format!("{new_prefix}{}", name.strip_prefix(path)?), bytes))
    };
    SOURCES.iter().filter_map(rename).collect()
}
