//! Sessions: saved shell states, a file each, named by the id in hex.

mod references;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use dsh_protocol::{Fault, message, process as wire};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{lock, now_ms};
pub(crate) use references::References;
pub use references::Text;

/// The most that a shell's state may take.
pub const MAX_STATE_BYTES: usize = 1 << 20;

const MAX_ID_BYTES: usize = 100;
const MAX_NAMED: usize = 256;

/// Generated sessions expire after a day without use, or when this many newer ones exist.
const MAX_GENERATED: usize = 256;
const GENERATED_LIFETIME_MS: u64 = 24 * 60 * 60 * 1000;

/// A use that changes no state is written down only this often.
const TOUCH_INTERVAL_MS: u64 = 60 * 1000;

const GENERATED_PREFIX: &str = "sess-";
const TASK_ID_LENGTH: usize = 8;

pub fn generated_id(task: &str) -> String {
    format!("{GENERATED_PREFIX}{task}")
}

/// The task that a generated id came from.
pub fn task_of(session: &str) -> Option<&str> {
    let is_task_id =
        |id: &&str| id.len() == TASK_ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    session.strip_prefix(GENERATED_PREFIX).filter(is_task_id)
}

/// A session's id, and whether it is a generated one whose task is still known.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub id: &'a str,
    pub has_task: bool,
}

/// How a shell differs from a fresh one.
pub trait SessionState: Clone + Default + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Nothing in the project's working directory.
    fn directory(&self) -> Option<String>;

    fn exported(&self) -> Vec<(String, String)>;

    /// Whether the difference is worth telling an agent of.
    fn differs_from(&self, other: &Self) -> bool;

    /// With every text that a command can have set put through `rewrite`.
    fn rewritten(self, rewrite: &dyn Fn(&[u8], Text) -> Vec<u8>) -> Self;

    /// The state in which a task with these overrides begins.
    fn overridden(self, overrides: &wire::Overrides) -> Self;
}

pub struct Sessions<S> {
    folder: PathBuf,
    all: Mutex<HashMap<String, Session<S>>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Session<S> {
    id: String,
    /// Absent once a generated session has expired or been destroyed, so that its task cannot
    /// vouch for it and bring it back empty.
    state: Option<Arc<S>>,
    last_command: String,
    created_ms: u64,
    used_ms: u64,
    #[serde(skip)]
    written_ms: u64,
}

impl<S: SessionState> Session<S> {
    fn new(id: &str) -> Self {
        let now = now_ms();
        Self {
            id: id.to_owned(),
            state: Some(Arc::default()),
            last_command: String::new(),
            created_ms: now,
            used_ms: now,
            written_ms: 0,
        }
    }

    fn live_state(&self) -> Option<&Arc<S>> {
        let age = now_ms().saturating_sub(self.used_ms);
        self.state.as_ref().filter(|_| task_of(&self.id).is_none() || age < GENERATED_LIFETIME_MS)
    }

    fn describe(&self, with_variables: bool) -> Option<wire::Session> {
        let state = S::clone(self.live_state()?).rewritten(&|text, _| References::show(text));
        Some(wire::Session {
            id: self.id.clone(),
            directory: state.directory(),
            variables: if with_variables { state.exported() } else { Vec::new() },
            last_command: self.last_command.clone(),
            created_ms: self.created_ms,
            used_ms: self.used_ms,
        })
    }
}

impl<S: SessionState> Sessions<S> {
    pub fn open(folder: PathBuf) -> Self {
        let _ = fs::create_dir_all(&folder);
        let files = fs::read_dir(&folder).into_iter().flatten().flatten().map(|file| file.path());
        let sessions = files
            .filter(|path| path.extension().is_none())
            .filter_map(|path| message::decode::<Session<S>>(&fs::read(path).ok()?).ok());
        Self { all: Mutex::new(sessions.map(|session| (session.id.clone(), session)).collect()), folder }
    }

    /// The state to run a command in. A new name starts a session.
    pub fn enter(&self, key: Key<'_>, command: &str) -> Result<Arc<S>, Fault> {
        let mut all = lock(&self.all);
        let mut session = match find(&all, key) {
            Err(_) if task_of(key.id).is_none() => admit(&all, key.id)?,
            found => found?,
        };
        session.last_command = command.to_owned();
        session.used_ms = now_ms();
        if session.used_ms.saturating_sub(session.written_ms) > TOUCH_INTERVAL_MS {
            let _ = self.write(&mut session);
        }
        let state = session.state.clone().unwrap_or_default();
        all.insert(session.id.clone(), session);
        self.expire(&mut all);
        Ok(state)
    }

    /// Keeps the state that a command left. The error is a note for that command.
    pub fn save(&self, id: &str, command: &str, state: S) -> Result<(), String> {
        let mut all = lock(&self.all);
        if task_of(id).is_some() && !all.contains_key(id) {
            all.insert(id.to_owned(), Session { last_command: command.to_owned(), ..Session::new(id) });
            self.expire(&mut all);
        }
        // A session that was destroyed while the command ran stays destroyed.
        let Some(session) = all.get_mut(id).filter(|session| session.state.is_some()) else { return Ok(()) };
        session.state = Some(Arc::new(state));
        let unsaved =
            |error: io::Error| format!("The session will not survive a restart ({}).", error.kind());
        self.write(session).map_err(unsaved)
    }

    pub fn list(&self) -> Vec<wire::Session> {
        let mut sessions: Vec<_> =
            lock(&self.all).values().filter_map(|session| session.describe(false)).collect();
        sessions.sort_by_key(|session| std::cmp::Reverse(session.used_ms));
        sessions
    }

    pub fn get(&self, key: Key<'_>) -> Result<wire::Session, Fault> {
        find(&lock(&self.all), key)?.describe(true).ok_or_else(|| missing(key.id))
    }

    pub fn destroy(&self, key: Key<'_>) -> Result<(), Fault> {
        let mut all = lock(&self.all);
        let session = find(&all, key)?;
        if task_of(key.id).is_some() {
            self.bury(&mut all, session);
        } else {
            self.remove(&mut all, key.id);
        }
        Ok(())
    }

    fn expire(&self, all: &mut HashMap<String, Session<S>>) {
        let oldest_beyond = |all: &HashMap<String, Session<S>>, buried: bool, limit: usize| {
            let alike =
                all.values().filter(|each| task_of(&each.id).is_some() && each.state.is_none() == buried);
            (alike.clone().count() > limit).then(|| alike.min_by_key(|each| each.used_ms).cloned())?
        };
        if let Some(session) = oldest_beyond(all, false, MAX_GENERATED) {
            self.bury(all, session);
        }
        // By then the task that could vouch for it is forgotten too.
        if let Some(session) = oldest_beyond(all, true, crate::task_table::KEPT_TASKS) {
            self.remove(all, &session.id);
        }
    }

    fn bury(&self, all: &mut HashMap<String, Session<S>>, session: Session<S>) {
        let mut session = Session { state: None, last_command: String::new(), ..session };
        let _ = self.write(&mut session);
        all.insert(session.id.clone(), session);
    }

    fn remove(&self, all: &mut HashMap<String, Session<S>>, id: &str) {
        all.remove(id);
        let _ = fs::remove_file(self.path(id));
    }

    fn write(&self, session: &mut Session<S>) -> io::Result<()> {
        let path = self.path(&session.id);
        let staged = path.with_extension("new");
        fs::write(&staged, message::encode(session)?)?;
        fs::rename(staged, path)?;
        session.written_ms = session.used_ms;
        Ok(())
    }

    fn path(&self, id: &str) -> PathBuf {
        self.folder.join(id.bytes().map(|byte| format!("{byte:02x}")).collect::<String>())
    }
}

fn find<S: SessionState>(all: &HashMap<String, Session<S>>, key: Key<'_>) -> Result<Session<S>, Fault> {
    match all.get(key.id) {
        Some(session) if session.live_state().is_some() => Ok(session.clone()),
        None if key.has_task => Ok(Session::new(key.id)),
        _ => Err(missing(key.id)),
    }
}

fn admit<S: SessionState>(all: &HashMap<String, Session<S>>, id: &str) -> Result<Session<S>, Fault> {
    if id.is_empty() || id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        return Err(Fault::invalid(format!(
            "A session id has 1 to {MAX_ID_BYTES} bytes and no control characters."
        )));
    }
    if all.keys().filter(|id| task_of(id).is_none()).count() >= MAX_NAMED {
        return Err(Fault::limit(format!(
            "There are {MAX_NAMED} named sessions, which is the limit. Destroy some."
        )));
    }
    Ok(Session::new(id))
}

fn missing(id: &str) -> Fault {
    Fault::not_found(match task_of(id) {
        Some(_) => format!(
            "Session {id} has expired. Leave out session_id, or pass a name of your own to start one that lasts."
        ),
        None => format!("There is no session {id:?} in this project."),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    impl SessionState for u8 {
        fn overridden(self, _: &wire::Overrides) -> Self {
            self
        }

        fn directory(&self) -> Option<String> {
            None
        }

        fn exported(&self) -> Vec<(String, String)> {
            Vec::new()
        }

        fn differs_from(&self, _: &Self) -> bool {
            false
        }

        fn rewritten(self, _: &dyn Fn(&[u8], Text) -> Vec<u8>) -> Self {
            self
        }
    }

    #[test]
    fn an_expired_session_is_an_error_even_while_its_task_is_known() {
        let folder = tempfile::tempdir().unwrap();
        let sessions = Sessions::<u8>::open(folder.path().into());
        let id = |number: usize| generated_id(&format!("{number:08x}"));
        sessions.save(&id(0), "cd /", 1).unwrap();
        lock(&sessions.all).get_mut(&id(0)).unwrap().used_ms -= 1;
        (1..=MAX_GENERATED).for_each(|number| sessions.save(&id(number), "cd /", 1).unwrap());

        let sessions = Sessions::<u8>::open(folder.path().into());
        let error = sessions.enter(Key { id: &id(0), has_task: true }, "pwd").unwrap_err();
        assert!(error.message.contains("expired"));
        assert_eq!(sessions.list().len(), MAX_GENERATED);

        lock(&sessions.all).get_mut(&id(1)).unwrap().used_ms -= GENERATED_LIFETIME_MS;
        assert!(sessions.enter(Key { id: &id(1), has_task: true }, "pwd").is_err());
        assert!(sessions.enter(Key { id: &id(2), has_task: false }, "pwd").is_ok());
    }
}
