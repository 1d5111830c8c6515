//! Runs components: a fresh instance for each call, with a deadline and a memory cap.

pub mod cache;
mod foreign;
mod limits;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Map, Value};
use tokio::sync::OnceCell;
use wasmtime::component::{Component, HasSelf, InstancePre, Linker, Resource, ResourceTable};
use wasmtime::{Engine, Store, Trap, UpdateDeadline};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use crate::capability::Scope;
use crate::capability::bindings::{self, PluginPre, Reply};
use crate::data::DataDir;
use crate::plugin::{Code, Plugin};
use crate::settings::PluginLimits;
use crate::{Fault, Result, lock, text};
use limits::{Memory, Ticker};

/// Components kept loaded. The cache on disk makes loading one again cheap.
const MAX_LOADED: usize = 64;

/// How much a plugin may write to standard error, whose end explains a crash. Standard output is discarded.
const MAX_STDERR_BYTES: usize = 1 << 20;
const SHOWN_STDERR_BYTES: usize = 1000;

/// Unmapping an instance is slow, so the reply goes first.
const DISPOSAL_DELAY: Duration = Duration::from_millis(1);

pub struct Runtime {
    data: DataDir,
    engine: Engine,
    linker: Linker<Guest>,
    ticker: Ticker,
    /// By digest.
    loaded: Mutex<HashMap<String, Arc<OnceCell<InstancePre<Guest>>>>>,
}

/// The host's side of one instance.
struct Guest {
    scope: Scope,
    wasi: WasiCtx,
    http: WasiHttpCtx,
    table: ResourceTable,
    memory: Memory,
}

impl Runtime {
    pub fn new(data: &DataDir) -> Result<Self> {
        let engine = cache::engine()?;
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)
            .and_then(|()| wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker))
            .and_then(|()| {
                bindings::Plugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest: &mut Guest| {
                    &mut guest.scope
                })
            })
            .map_err(|error| Fault::failed(format!("Cannot set up WebAssembly: {error:#}.")))?;
        Ok(Self {
            data: data.clone(),
            ticker: Ticker::start(&engine)?,
            engine,
            linker,
            loaded: Mutex::default(),
        })
    }

    /// Compiles and links the plugin, so that what is wrong with it is found before it is called.
    pub async fn check(&self, plugin: &Plugin, limits: PluginLimits) -> Result<()> {
        let pre = self.load(plugin, limits).await?;
        if matches!(plugin.code, Code::Foreign { .. }) { Ok(()) } else { native(pre).map(drop) }
    }

    /// Makes a plugin of a component that knows nothing of dsh, and lists the exports that cannot be tools.
    pub async fn adopt(
        &self,
        name: &str,
        component: &[u8],
        limits: PluginLimits,
    ) -> Result<(Plugin, Vec<String>)> {
        let compiled = cache::load(
            &self.data,
            &self.engine,
            &crate::stored::digest(component),
            || Ok(component.into()),
            limits,
        )
        .await?;
        self.link(&compiled)?;
        foreign::adopt(name, component, &compiled)
    }

    /// `scope` is made only once the code is ready, so that compiling is not the plugin's time.
    pub async fn call(
        &self,
        plugin: &Plugin,
        tool: &str,
        arguments: Map<String, Value>,
        limits: PluginLimits,
        scope: impl FnOnce() -> Scope,
    ) -> Result<Reply> {
        let pre = self.load(plugin, limits).await?;
        let (scope, stderr) = (scope(), MemoryOutputPipe::new(MAX_STDERR_BYTES));
        let mut wasi = WasiCtx::builder();
        wasi.envs(&scope.variables()?)
            .stderr(stderr.clone())
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false);
        let memory = Memory::new(limits.memory());
        let guest = Guest {
            scope: scope.clone(),
            wasi: wasi.build(),
            http: WasiHttpCtx::new(),
            table: ResourceTable::new(),
            memory,
        };
        let mut store = Store::new(&self.engine, guest);
        store.limiter(|guest| &mut guest.memory);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|_| {
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });

        let _ticking = self.ticker.hold();
        let run = async {
            if let Code::Foreign { exports, .. } = &plugin.code {
                return foreign::call(
                    &mut store,
                    &pre,
                    exports.get(tool).map_or(&[], Vec::as_slice),
                    arguments,
                )
                .await;
            }
            let instance = PluginPre::new(pre)?.instantiate_async(&mut store).await?;
            let arguments = Value::from(arguments).to_string();
            instance.dsh_plugin_tools().call_call(&mut store, tool, &arguments, Resource::new_own(0)).await
        };
        let result = tokio::select! {
            biased;
            result = run => result,
            fault = scope.cancelled() => {
                scope.kill_unfinished().await;
                return Err(fault);
            }
            () = limits::overrun(&scope, limits.time()) => {
                let seconds = limits.time().as_secs();
                return Err(Fault::limit(format!("The tool was stopped after computing for {seconds} s, its limit. Commands that it runs do not count.")));
            }
        };
        if scope.call.cancel.is_cancelled() {
            scope.kill_unfinished().await;
        }
        let was_exhausted = store.data().memory.was_exhausted();
        // A request that is still open has its outcome recorded when the store goes, so then it cannot wait.
        if store.data().table.is_empty() {
            tokio::spawn(async move {
                tokio::time::sleep(DISPOSAL_DELAY).await;
                drop(store);
            });
        }
        match (result, scope.explanation()) {
            (Ok(reply), Some(refusal)) if reply.is_error => {
                Ok(Reply { text: format!("{}\n{refusal}", reply.text), json: None, ..reply })
            }
            (Ok(reply), _) => Ok(reply),
            (Err(_), _) if was_exhausted => {
                Err(Fault::limit(format!("The tool ran out of memory; its limit is {}.", limits.memory())))
            }
            (Err(error), explanation) => Err(crash(&error, explanation, &stderr.contents())),
        }
    }

    async fn load(&self, plugin: &Plugin, limits: PluginLimits) -> Result<InstancePre<Guest>> {
        let digest = plugin.component();
        let cell = {
            let mut loaded = lock(&self.loaded);
            if loaded.len() >= MAX_LOADED && !loaded.contains_key(digest) {
                loaded.clear();
            }
            loaded.entry(digest.to_owned()).or_default().clone()
        };
        let load = || async {
            self.link(&cache::load(&self.data, &self.engine, digest, || plugin.blob(digest), limits).await?)
        };
        cell.get_or_try_init(load).await.cloned()
    }

    fn link(&self, component: &Component) -> Result<InstancePre<Guest>> {
        let shape = component.component_type();
        let names = shape.imports(&self.engine).chain(shape.exports(&self.engine)).map(|(name, _)| name);
        for version in names.filter_map(|name| Some(name.strip_prefix("dsh:plugin/")?.split_once('@')?.1)) {
            let mut numbers = version.split('.').map(|number| number.parse::<u32>().unwrap_or(u32::MAX));
            if numbers.next().zip(numbers.next()) > Some(bindings::VERSION) {
                let (major, minor) = bindings::VERSION;
                return Err(Fault::unsupported(format!(
                    "The plugin was built for dsh:plugin@{version}, and this dsh has {major}.{minor}. Upgrade dsh."
                )));
            }
        }
        let unlinkable = |error| {
            Fault::unsupported(format!("The plugin needs something that dsh does not offer: {error}."))
        };
        self.linker.instantiate_pre(component).map_err(unlinkable)
    }
}

fn native(pre: InstancePre<Guest>) -> Result<PluginPre<Guest>> {
    PluginPre::new(pre).map_err(|error| {
        Fault::invalid(format!("The plugin has a manifest, but does not export dsh:plugin/tools: {error}."))
    })
}

fn crash(error: &wasmtime::Error, explanation: Option<String>, stderr: &[u8]) -> Fault {
    let stderr = String::from_utf8_lossy(&stderr[stderr.len().saturating_sub(SHOWN_STDERR_BYTES)..]);
    let why = match (explanation, error.downcast_ref::<Trap>()) {
        (Some(explanation), _) => explanation,
        (None, Some(Trap::StackOverflow)) => "a stack overflow".to_owned(),
        (None, Some(Trap::MemoryOutOfBounds)) => {
            "a stack overflow, or another access outside its memory".to_owned()
        }
        (None, _) => format!("{}\n{}", error.root_cause(), text::inert(&stderr)),
    };
    Fault::failed(format!("The tool crashed: {}", why.trim_end()))
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.http, table: &mut self.table, hooks: &mut self.scope }
    }
}
