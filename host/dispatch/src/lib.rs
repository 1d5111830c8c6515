//! From a tool's name and arguments to its reply: who is calling, on which project, through which
//! plugin. MCP and the command line both come through here.

mod answer;
pub mod approvals;
mod authoring;
mod catalog;
mod clashes;
mod hooks;
mod hosted;
mod projects;
mod run;
#[cfg(test)]
mod tests;
pub mod threads;
#[cfg(test)]
#[path = "../../../tests/harness/unit.rs"]
mod unit;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

pub use answer::Answer;
use async_trait::async_trait;
pub use catalog::Catalog;
use dsh_base::{Code, Fault, Result, lock, text};
pub use dsh_capability::Person;
use dsh_capability::bindings::Reply;
use dsh_capability::{Call, CallStatus, Toolbox};
use dsh_data::DataDir;
use dsh_database::{Author, Database, Entry, Notice};
use dsh_plugin::arguments::{self, PROJECT};
use dsh_plugin::{Capability, Language, Manifest, Plugin, Tool};
use dsh_project::{Project, ProjectName};
use dsh_runtime::Runtime;
use dsh_settings::Config;
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

/// A plugin that minds its patience gets this long to word its own `running` reply.
const GRACE: Duration = Duration::from_secs(2);

/// Databases kept open.
const MAX_OPEN: usize = 64;

/// One server's or command's state. All of it is cache: nothing here needs to last.
pub struct Host {
    pub data: DataDir,
    pub catalog: Catalog,
    pinned: Option<ProjectName>,
    runtime: Arc<OnceLock<Result<Runtime>>>,
    /// By project id; the host's own has none.
    databases: Mutex<HashMap<Option<String>, Database>>,
    /// The same keys.
    warned: Mutex<HashSet<Option<String>>>,
}

#[derive(Clone, Default)]
pub struct Caller {
    pub client: String,
    pub cancel: CancellationToken,
    pub status: Arc<Mutex<CallStatus>>,
    /// Whether this process will outlive the reply, so that a slow call can go on after it.
    pub stays: bool,
    /// Dropped when the work ends, which can be after the reply.
    pub held: Option<Arc<dyn Send + Sync>>,
    pub person: Option<Arc<dyn Person>>,
}

impl Host {
    pub fn new(data: DataDir, pinned: Option<ProjectName>) -> Arc<Self> {
        Self::with_runtime(data, pinned, Arc::default())
    }

    /// For another user, who shares nothing with this one but compiled code.
    pub fn for_user(&self, name: &str) -> Result<Arc<Self>> {
        Ok(Self::with_runtime(self.data.of_user(name)?, self.pinned.clone(), self.runtime.clone()))
    }

    fn with_runtime(
        data: DataDir,
        pinned: Option<ProjectName>,
        runtime: Arc<OnceLock<Result<Runtime>>>,
    ) -> Arc<Self> {
        let catalog = Catalog::new(data.clone(), pinned.clone());
        Arc::new(Self {
            data,
            catalog,
            pinned,
            runtime,
            databases: Default::default(),
            warned: Default::default(),
        })
    }

    pub fn runtime(&self) -> Result<&Runtime> {
        self.runtime.get_or_init(|| Runtime::new(&self.data.local())).as_ref().map_err(Clone::clone)
    }

    /// Never fails: whatever goes wrong is an answer that says so.
    pub async fn call(self: &Arc<Self>, name: &str, arguments: Map<String, Value>, caller: Caller) -> Answer {
        let (to_caller, answer) = oneshot::channel();
        if let Err(fault) = threads::spawn(self.clone().serve(name.to_owned(), arguments, caller, to_caller))
        {
            return fault.into();
        }
        answer
            .await
            .unwrap_or_else(|_| Fault::failed("dsh failed on this call. Its standard error says why.").into())
    }

    /// Goes on to the end, even after an answer that says that it is still running.
    async fn serve(
        self: Arc<Self>,
        name: String,
        arguments: Map<String, Value>,
        caller: Caller,
        to_caller: oneshot::Sender<Answer>,
    ) {
        let (call, plugin, arguments) = match self.resolve(&name, arguments, &caller).await {
            Ok(resolved) => resolved,
            Err(fault) => {
                let config = Config::load(&self.data).unwrap_or_default();
                drop(caller);
                let is_unknown_tool = fault.has_code(Code::NoTool);
                let mut answer = Answer::from(self.catalog.advise(fault, &config));
                answer.is_unknown_tool = is_unknown_tool;
                return drop(to_caller.send(answer));
            }
        };
        let mut work = std::pin::pin!(self.run(&call, &plugin, &name, arguments));
        tokio::select! {
            reply = &mut work => {
                drop(caller);
                self.answer(&call, reply, to_caller);
            }
            () = tokio::time::sleep_until((call.reply_by + GRACE).into()), if caller.stays => {
                let mut late = answer::LateReply::new(call.database.clone(), &name);
                let status = lock(&call.status).clone();
                let advice = |id: &String| self.catalog.advice(Code::StillRunning, id, &call.config);
                let advice = status.task.as_ref().and_then(advice);
                self.answer(&call, answer::still_running(&status, advice), to_caller);
                late.arrives(work.await);
            }
        }
    }

    fn answer(&self, call: &Call, reply: Reply, to_caller: oneshot::Sender<Answer>) {
        // An answer that goes nowhere would take the notices with it.
        let is_wanted = !call.cancel.is_cancelled() && !to_caller.is_closed();
        let notices = if is_wanted { self.take_notices(call) } else { Vec::new() };
        let _ =
            to_caller.send(Answer::new(reply, notices, call.config.reply_size.bytes()).with_changes(call));
    }

    fn take_notices(&self, call: &Call) -> Vec<String> {
        let advised = |Notice { text, code }| {
            let advice = code.and_then(|code| self.catalog.advice(code, "", &call.config));
            [text].into_iter().chain(advice).collect::<Vec<_>>().join(" ")
        };
        let waiting = call.database.take_notices().unwrap_or_default().into_iter().map(advised);
        self.first_warnings(call).into_iter().chain(waiting).collect()
    }

    /// Finds the project and the plugin. A call that cannot work makes no project.
    async fn resolve(
        self: &Arc<Self>,
        name: &str,
        mut arguments: Map<String, Value>,
        caller: &Caller,
    ) -> Result<(Call, Arc<Plugin>, Map<String, Value>)> {
        let config = Config::load(&self.data)?;
        let named = self.project_named(arguments.get(PROJECT));
        let plugin = self.catalog.find(name, named.as_ref().ok(), &config).or_else(|fault| {
            // An authored tool is unknown in a project that is.
            let name = named.as_ref().map_err(Clone::clone)?;
            Err(if self.may_make(name) {
                fault
            } else {
                Project::open(&self.data, name).err().unwrap_or(fault)
            })
        })?;
        let tool = plugin.tool(name).ok_or_else(|| Fault::not_found(name))?;
        let project = if tool.project {
            arguments.remove(PROJECT);
            let name = named?;
            if self.may_make(&name) && !Project::exists(&self.data, &name) {
                conform(tool, arguments.clone())?;
            }
            let needs_sandbox = plugin.manifest.capabilities.iter().any(Capability::needs_sandbox);
            Some(self.open_project(&name, needs_sandbox).await?)
        } else {
            self.make_pinned().await?;
            // Models pass it to every tool out of habit.
            if tool.input_schema["properties"].get(PROJECT).is_none() {
                arguments.remove(PROJECT);
            }
            None
        };
        Ok((self.begin(config, project, caller)?, plugin.clone(), arguments))
    }

    /// Does something of dsh's own accord, with its intent and outcome in the host's trail.
    pub fn record<T>(&self, action: &str, subject: &str, deed: impl FnOnce() -> Result<T>) -> Result<T> {
        let author = Author { user: self.data.user().to_owned(), ..Author::default() };
        let intent = self.database(None)?.intend(&author, Entry { action, subject, details: json!({}) })?;
        let done = deed();
        intent.conclude_with(&done).and(done)
    }

    pub fn begin(
        self: &Arc<Self>,
        config: Config,
        project: Option<Project>,
        caller: &Caller,
    ) -> Result<Call> {
        Ok(Call {
            data: self.data.clone(),
            toolbox: self.clone(),
            pinned: self.pinned.clone(),
            database: self.database(project.as_ref())?,
            mask: project.as_ref().map(|project| project.secrets.mask.clone()).unwrap_or_default(),
            project: project.map(Arc::new),
            person: caller.person.clone(),
            author: Author {
                user: self.data.user().to_owned(),
                client: text::glimpse(&caller.client),
                ..Author::default()
            },
            cancel: caller.cancel.clone(),
            reply_by: Instant::now() + config.reply_after(),
            config: Arc::new(config),
            status: caller.status.clone(),
            depth: 0,
            caller_grants: None,
            is_in_hook: false,
        })
    }

    fn database(&self, project: Option<&Project>) -> Result<Database> {
        let mut open = lock(&self.databases);
        let key = project.map(|project| project.record.id.clone());
        if let Some(database) = open.get(&key) {
            let mask = project.map(|project| project.secrets.mask.clone());
            return Ok(database.clone().masking(&mask.unwrap_or_default()));
        }
        if open.len() >= MAX_OPEN {
            open.clear();
        }
        let database =
            project.map_or_else(|| Database::open(&self.data.database()), Project::open_database)?;
        Ok(open.entry(key).or_insert(database).clone())
    }
}

fn conform(tool: &Tool, mut given: Map<String, Value>) -> Result<Map<String, Value>> {
    arguments::resolve_aliases(&tool.aliases, &mut given);
    arguments::conform(&tool.input_schema, given, if tool.project { &[PROJECT] } else { &[] })
}

#[async_trait]
impl Toolbox for Host {
    fn offered(&self, call: &Call) -> Result<Vec<(Arc<Plugin>, Vec<String>)>> {
        Ok(self.catalog.offered(call.project.as_ref().map(|project| &project.name), &call.config))
    }

    fn advise(&self, call: &Call, fault: Fault) -> Fault {
        self.catalog.advise(fault, &call.config)
    }

    async fn call_tool(&self, call: &Call, name: &str, mut arguments: Map<String, Value>) -> Reply {
        let here = call.project.as_ref().map(|project| &project.name);
        let plugin = match self.catalog.find(name, here, &call.config) {
            Ok(plugin) => plugin,
            Err(fault) => return fault.into(),
        };
        if plugin.tool(name).is_some_and(|tool| tool.project)
            && arguments
                .remove(PROJECT)
                .is_some_and(|named| !named.is_null() && named.as_str() != here.map(ProjectName::as_str))
        {
            return Fault::invalid(format!(
                "A tool calls tools in its own project. To act on another, pass {PROJECT} beside `name`, \
                 not inside `arguments`."
            ))
            .into();
        }
        self.run(call, &plugin, name, arguments).await
    }

    async fn author(
        &self,
        call: &Call,
        manifest: Manifest,
        language: Language,
        source: &str,
    ) -> Result<Plugin> {
        authoring::author(self, call, manifest, language, source).await
    }
}
