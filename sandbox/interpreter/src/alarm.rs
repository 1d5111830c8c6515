//! Stopping a script whose result would be wrong. No pipe, redirection or `||` can hide it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use dsh_embedded::USE_DOCKER;
use dsh_sandbox::lock;
use memchr::memmem;

/// What the interpreter puts in place of bytes that are not UTF-8.
const REPLACEMENT: &str = "\u{fffd}";

#[derive(Default)]
pub struct Alarm {
    note: Mutex<Option<String>>,
    /// Each stops an interpreter.
    cancel_flags: Mutex<Vec<Arc<AtomicBool>>>,
    has_real_replacement: AtomicBool,
}

impl Alarm {
    pub fn will_stop(&self, shell: &bashkit::Bash) {
        lock(&self.cancel_flags).push(shell.cancellation_token());
    }

    /// `what` follows "cannot".
    pub fn cannot(&self, what: &str) {
        lock(&self.note).get_or_insert(format!("Stopped: the embedded shell cannot {what}. {USE_DOCKER}"));
        lock(&self.cancel_flags).iter().for_each(|flag| flag.store(true, Ordering::Relaxed));
    }

    pub fn note(&self) -> Option<String> {
        lock(&self.note).clone()
    }

    /// Looks at what a script is given, since a replacement character in that is no sign of damage.
    pub fn see_input(&self, bytes: &[u8]) {
        if memmem::find(bytes, REPLACEMENT.as_bytes()).is_some() {
            self.expect_replacements();
        }
    }

    pub fn expect_replacements(&self) {
        self.has_real_replacement.store(true, Ordering::Relaxed);
    }

    /// Stops the script if bytes were replaced in what it is about to use or put out.
    pub fn is_damaged(&self, bytes: &[u8]) -> bool {
        let is_damaged = !self.has_real_replacement.load(Ordering::Relaxed)
            && memmem::find(bytes, REPLACEMENT.as_bytes()).is_some()
            && str::from_utf8(bytes).is_ok();
        if is_damaged {
            self.cannot(
                "keep bytes that are not UTF-8 in a variable or an argument; pipe them, \
                or convert them with iconv",
            );
        }
        is_damaged
    }
}
