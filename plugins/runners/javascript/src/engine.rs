//! Sets the engine up for a platform with no files.

use rquickjs::loader::{BuiltinLoader, ImportAttributes, Resolver};
use rquickjs::{Context, Ctx, Exception, Result, Runtime};

/// Of the stack in the component's memory, whose size `build.rs` sets. The engine also uses the
/// machine's stack, up to 17 times as much in `JSON.stringify`; the host allows 32 times.
const MAX_STACK_BYTES: usize = 1 << 20;

pub fn start() -> Result<Context> {
    let runtime = Runtime::new()?;
    runtime.set_max_stack_size(MAX_STACK_BYTES);
    runtime.set_loader(NoImports, BuiltinLoader::default());
    Context::full(&runtime)
}

struct NoImports;

impl Resolver for NoImports {
    fn resolve<'js>(
        &mut self,
        ctx: &Ctx<'js>,
        _: &str,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> Result<String> {
        let why = format!(
            "Cannot import {name}: a tool is one file, without Node.js. Use dsh for files and commands."
        );
        Err(Exception::throw_message(ctx, &why))
    }
}
