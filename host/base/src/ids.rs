//! Digests and random ids.

use sha2::{Digest, Sha256};

use crate::{Fault, Result};

/// SHA-256 in hex.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Eight random hex digits.
pub fn new_id() -> Result<String> {
    random::<4>()
}

/// Hex digits that nobody can guess.
pub fn new_token() -> Result<String> {
    random::<32>()
}

fn random<const BYTES: usize>() -> Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| Fault::failed(format!("No random numbers: {error}.")))?;
    Ok(hex::encode(bytes))
}

/// By their digests, so that the time that it takes says nothing about the secret.
pub fn is_same_secret(given: &str, secret: &str) -> bool {
    digest(given.as_bytes()) == digest(secret.as_bytes())
}
