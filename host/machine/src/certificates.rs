//! The certificate authorities that this machine trusts. Behind one that is private, nothing can be downloaded without it.

use std::sync::OnceLock;

use pem::{EncodeConfig, LineEnding, Pem};

const TAG: &str = "CERTIFICATE";

/// In PEM, in a fixed order. `SSL_CERT_FILE` and `SSL_CERT_DIR` take the system's place.
pub fn trusted_certificates() -> &'static str {
    static ALL: OnceLock<String> = OnceLock::new();
    ALL.get_or_init(|| {
        let mut all: Vec<_> =
            rustls_native_certs::load_native_certs().certs.iter().map(|der| encode(der)).collect();
        all.sort();
        all.concat()
    })
}

/// The certificates of a text in PEM, and no key that stands beside them.
pub fn certificates_in(text: &str) -> String {
    let parts = pem::parse_many(text).unwrap_or_default();
    parts.iter().filter(|part| part.tag() == TAG).map(|part| encode(part.contents())).collect()
}

fn encode(der: &[u8]) -> String {
    pem::encode_config(&Pem::new(TAG, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}

#[test]
fn only_certificates_are_taken_from_a_file_as_windows_saves_it() {
    let part = |tag: &str| format!("-----BEGIN {tag}-----\nZHNo\n-----END {tag}-----\n");
    let file = format!("\u{feff}{}subject=CN=dsh\n{}{}", part(TAG), part("PRIVATE KEY"), part(TAG));
    assert_eq!(certificates_in(&file.replace('\n', "\r\n")), part(TAG).repeat(2));
}
