//! A plugin's reply, bounded and completed by the host.

use dsh_base::{Fault, ids, lock, text};
use dsh_capability::bindings::{Image, Reply};
use dsh_capability::{Call, CallStatus};
use dsh_database::Database;
use dsh_history::Changes;
use dsh_protocol::secrets::Mask;
use dsh_settings::ReplySize;
use serde_json::{Map, Value, json};

/// Escaping can make JSON several times the size of its text.
const MAX_JSON_BYTES: usize = 256 << 10;

const MAX_IMAGE_BYTES: usize = 8 << 20;
const LATE_REPLY_BYTES: usize = 4000;

/// A tool's reply, with what dsh has to add.
pub struct Answer {
    reply: Reply,
    notices: Vec<String>,
    /// Present if the call could have changed files.
    changes: Option<Option<Changes>>,
    /// For what the host adds. The reply is masked already.
    mask: Mask,
    /// MCP tells that apart from a tool's failure.
    pub is_unknown_tool: bool,
}

impl From<Fault> for Answer {
    fn from(fault: Fault) -> Self {
        Self::new(fault.into(), Vec::new(), ReplySize::default().bytes())
    }
}

impl Answer {
    /// A tool that keeps its content to `size` has room for its remarks.
    pub(crate) fn new(mut reply: Reply, mut notices: Vec<String>, size: usize) -> Self {
        if reply.text.len() > size + size / 3 {
            reply.text = text::abridge(&reply.text, size).into_owned();
            append_notice(
                &mut reply.text,
                "The middle is left out. Ask for less, or have the tool write a file.",
            );
        }
        let is_sound = |image: &Image| image.media_type.starts_with("image/") && image.media_type.len() < 100;
        if reply.images.iter().map(|image| image.data.len()).sum::<usize>() > MAX_IMAGE_BYTES
            || !reply.images.iter().all(is_sound)
        {
            reply.images.clear();
            notices.push(
                "The tool's images were dropped: they must be of an image/ type and at most 8 MiB together."
                    .to_owned(),
            );
        }
        Self { reply, notices, changes: None, mask: Mask::default(), is_unknown_tool: false }
    }

    pub(crate) fn with_changes(mut self, call: &Call) -> Self {
        let status = lock(&call.status).clone();
        self.mask = call.project.as_ref().map(|project| project.secrets.mask.clone()).unwrap_or_default();
        if let Some(project) = call.project.as_ref().filter(|_| status.touched_files) {
            match Changes::find(project, &call.database, status.call, status.awaited_task.as_deref()) {
                Ok(changes) => self.changes = Some(changes),
                Err(fault) => self.notices.push(format!("The changed files are not known. {fault}")),
            }
        }
        self
    }

    pub fn is_error(&self) -> bool {
        self.reply.is_error
    }

    /// Each is a media type and its bytes.
    pub fn images(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.reply.images.iter().map(|image| (image.media_type.as_str(), image.data.as_slice()))
    }

    pub fn text(&self) -> String {
        let mut text = self.reply.text.clone();
        let changes = self.changes.iter().flatten().map(Changes::to_string);
        for notice in changes.chain(self.notices.iter().cloned()) {
            append_notice(&mut text, &self.mask.apply(&notice));
        }
        // Some clients refuse an empty text.
        if text.is_empty() { "[no output]".to_owned() } else { text }
    }

    pub fn json(&self) -> Value {
        let given = self.reply.json.as_deref().filter(|json| json.len() <= MAX_JSON_BYTES);
        let key = if self.reply.is_error { "error" } else { "text" };
        let fields = given.and_then(|json| serde_json::from_str::<Map<_, _>>(json).ok());
        let mut fields = fields.map_or_else(|| json!({ key: self.reply.text }), Value::from);
        match &self.changes {
            Some(Some(changes)) => changes.add_to(&mut fields),
            Some(None) => fields["changed_files"] = json!([]),
            None => {}
        }
        if let Some(fields) = fields.as_object_mut().filter(|_| !self.notices.is_empty()) {
            add_notices(fields, self.notices.iter().cloned());
        }
        text::mask_json(&self.mask, &mut fields);
        fields
    }
}

pub(crate) fn mask(mask: &Mask, reply: &mut Reply) {
    if !mask.is_empty() {
        reply.text = mask.apply(&reply.text).into_owned();
        let fields = reply.json.take().and_then(|json| serde_json::from_str(&json).ok());
        reply.json = fields.map(|mut fields| {
            text::mask_json(mask, &mut fields);
            fields.to_string()
        });
    }
}

/// In the forms that the host's own notices have.
pub(crate) fn add_line(reply: &mut Reply, line: &str) {
    append_notice(&mut reply.text, line);
    if let Some(mut fields) =
        reply.json.as_deref().and_then(|json| serde_json::from_str::<Map<_, _>>(json).ok())
    {
        add_notices(&mut fields, [line]);
        reply.json = Some(Value::from(fields).to_string());
    }
}

fn append_notice(text: &mut String, notice: &str) {
    let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    *text += &format!("{gap}[{notice}]");
}

fn add_notices(fields: &mut Map<String, Value>, lines: impl IntoIterator<Item = impl Into<Value>>) {
    let earlier = fields.get("notices").and_then(Value::as_array).cloned().unwrap_or_default();
    fields
        .insert("notices".to_owned(), earlier.into_iter().chain(lines.into_iter().map(Into::into)).collect());
}

/// The reply for a call that has outlasted its client's patience.
pub(crate) fn still_running(CallStatus { activity, task, .. }: &CallStatus, advice: Option<String>) -> Reply {
    let activity = activity.as_ref().map(|activity| format!(" ({activity})")).unwrap_or_default();
    let wait = advice.map(|advice| format!(" {advice}")).unwrap_or_default();
    let text = format!(
        "Still running{activity}. Do not repeat the call: its result will come with a later reply in this project, \
         unless this server is restarted first.{wait}"
    );
    let json = json!({ "status": "running", "task_id": task, "message": text });
    Reply { text, json: Some(json.to_string()), images: Vec::new(), is_error: false }
}

/// Such a call's result. When this is dropped, it is left for the next reply, or else word that none will come.
pub(crate) struct LateReply {
    database: Database,
    tool: String,
    ending: String,
}

impl LateReply {
    pub fn new(database: Database, tool: &str) -> Self {
        Self { database, tool: tool.to_owned(), ending: "was cut off when its server exited.".to_owned() }
    }

    pub fn arrives(&mut self, reply: Reply) {
        let verb = if reply.is_error { "failed" } else { "finished" };
        self.ending = format!("{verb}: {}", text::abridge(reply.text.trim_end(), LATE_REPLY_BYTES));
    }
}

impl Drop for LateReply {
    fn drop(&mut self) {
        let notice = format!("The earlier call of {} {}", self.tool, self.ending);
        if let Err(fault) =
            ids::new_id().and_then(|id| self.database.post_notice(&format!("call:{id}"), &notice))
        {
            tracing::error!("{fault}");
        }
    }
}
