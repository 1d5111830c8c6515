//! Sets the engine up for a platform with no clock, no entropy and no files.

use std::cell::RefCell;
use std::rc::Rc;

use boa_engine::context::time::{Clock, JsInstant};
use boa_engine::module::{ModuleLoader, ModuleRequest, Referrer};
use boa_engine::{Context, JsResult, Module, js_error};

use crate::host::Host;
use crate::{api, random};

/// The deepest nesting of calls. A callback from a built-in, as in `map`, counts twice and also uses
/// the machine's stack: the host must allow 1 MiB of that, or such recursion traps instead.
const MAX_CALL_DEPTH: usize = 1000;

/// Values on the engine's own stack. Its default is too few for `Math.max(...column)`.
const MAX_STACK_VALUES: usize = 1 << 20;

pub fn start(host: &Rc<dyn Host>) -> JsResult<Context> {
    let mut context = Context::builder()
        .clock(Rc::new(HostClock(host.clone())))
        .module_loader(Rc::new(NoImports))
        .build()?;
    let limits = context.runtime_limits_mut();
    limits.set_recursion_limit(MAX_CALL_DEPTH);
    limits.set_stack_size_limit(MAX_STACK_VALUES);

    random::install(host.now_ms(), &mut context)?;
    api::install(host.clone(), &mut context)?;
    Ok(context)
}

struct HostClock(Rc<dyn Host>);

impl Clock for HostClock {
    fn now(&self) -> JsInstant {
        let ms = self.0.now_ms();
        JsInstant::new(ms / 1000, (ms % 1000) as u32 * 1_000_000)
    }

    fn system_time_millis(&self) -> i64 {
        self.0.now_ms().cast_signed()
    }
}

struct NoImports;

impl ModuleLoader for NoImports {
    async fn load_imported_module(
        self: Rc<Self>,
        _: Referrer,
        request: ModuleRequest,
        _: &RefCell<&mut Context>,
    ) -> JsResult<Module> {
        let name = request.specifier().to_std_string_lossy();
        Err(
            js_error!(Error: "Cannot import {}: a tool is one file, without Node.js. Use dsh for files and commands.", name),
        )
    }
}
