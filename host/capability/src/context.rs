use std::time::Instant;

use dsh_base::{lock, now_ms, text};
use serde_json::json;

use crate::Scope;
use crate::bindings::{Handle, context, types};
use crate::scope::entry;

const MAX_LOG_LINES: usize = 200;
const MAX_MESSAGE_BYTES: usize = 2000;
const MAX_PROGRESS_BYTES: usize = 300;

impl types::Host for Scope {}

impl types::HostProject for Scope {
    async fn name(&mut self, _: Handle) -> String {
        self.project().map(|project| project.name.to_string()).unwrap_or_default()
    }

    async fn drop(&mut self, _: Handle) -> wasmtime::Result<()> {
        Ok(())
    }
}

impl context::Host for Scope {
    async fn now_ms(&mut self) -> u64 {
        now_ms()
    }

    async fn patience_ms(&mut self) -> u64 {
        self.call.reply_by.saturating_duration_since(Instant::now()).as_millis() as u64
    }

    async fn reply_bytes(&mut self) -> u32 {
        self.call.config.reply_size.bytes() as u32
    }

    async fn log(&mut self, message: String) {
        let message = self.call.mask.apply(&message);
        let mut notes = lock(&self.notes);
        notes.logged_lines += 1;
        let message = match notes.logged_lines {
            line if line < MAX_LOG_LINES => text::abridge(&message, MAX_MESSAGE_BYTES),
            MAX_LOG_LINES => "Further lines from this call are dropped.".into(),
            _ => return,
        };
        // A trail that cannot be written fails the next capability.
        let _ = self.call.database.observe(
            &self.call.author,
            entry("plugin.log", "", json!({ "text": message })),
            false,
        );
    }

    async fn mask(&mut self, text: Vec<u8>) -> Option<Vec<u8>> {
        self.call.mask.apply_by_line(&text)
    }

    async fn explain_trap(&mut self, message: String) {
        let message = self.call.mask.apply(&message);
        lock(&self.notes).explanation = Some(text::abridge(&message, MAX_MESSAGE_BYTES).into_owned());
    }

    async fn script(&mut self) -> Option<String> {
        self.given.script.clone()
    }

    async fn progress(&mut self, message: String) {
        let message = self.call.mask.apply(&message);
        lock(&self.call.status).announce(text::abridge(&message, MAX_PROGRESS_BYTES).into_owned());
    }

    async fn settings(&mut self) -> Vec<(String, String)> {
        self.given.settings.clone()
    }
}
