//! What [`plugin!`](crate::plugin) expands to.

use serde::de::DeserializeOwned;

use crate::bindings::dsh::plugin::context;
use crate::{Error, Project, Reply, Result};

/// Exports a plugin: the path of its manifest, relative to this source file, then its tools.
///
/// Each tool is a `fn(impl DeserializeOwned, &Project) -> Result<impl Into<Reply>>`. A name of `_`
/// takes every call.
#[macro_export]
macro_rules! plugin {
    ($manifest:literal, { $($name:pat => $tool:path),+ $(,)? }) => {
        $crate::tools! { $($name => $tool),+ }

        #[cfg(target_family = "wasm")]
        const _: () = {
            #[unsafe(link_section = "dsh-manifest")]
            #[used]
            static MANIFEST: [u8; include_bytes!($manifest).len()] = *include_bytes!($manifest);
        };
    };
}

/// Like [`plugin!`], for a component that is given its manifest after compiling.
#[macro_export]
macro_rules! tools {
    ($($name:pat => $tool:path),+ $(,)?) => {
        #[doc(hidden)]
        pub struct Plugin;

        impl $crate::bindings::exports::dsh::plugin::tools::Guest for Plugin {
            #[allow(unreachable_patterns)]
            fn call(tool: String, arguments: String, project: $crate::Project) -> $crate::Reply {
                match tool.as_str() {
                    $($name => $crate::entry::run($tool, &arguments, &project),)+
                    _ => $crate::Reply::failure(format!("This plugin's manifest lists {tool}, but its code has no such tool.")),
                }
            }
        }

        // Native linkers reject the export's name, and native builds serve only unit tests.
        #[cfg(target_family = "wasm")]
        $crate::bindings::export!(Plugin);
    };
}

/// Exports a script runner: one `fn(tool: &str, arguments: Value, Project) -> Result<impl Into<Reply>>`
/// that takes every call. It owns the project, which an interpreter's callbacks need to hold.
#[macro_export]
macro_rules! runner {
    ($run:path) => {
        #[doc(hidden)]
        pub struct Plugin;

        impl $crate::bindings::exports::dsh::plugin::tools::Guest for Plugin {
            fn call(tool: String, arguments: String, project: $crate::Project) -> $crate::Reply {
                $crate::entry::answer(&arguments, |arguments| $run(&tool, arguments, project))
            }
        }

        #[cfg(target_family = "wasm")]
        $crate::bindings::export!(Plugin);
    };
}

pub fn run<A: DeserializeOwned, R: Into<Reply>>(
    tool: impl FnOnce(A, &Project) -> Result<R>,
    arguments: &str,
    project: &Project,
) -> Reply {
    answer(arguments, |arguments| tool(arguments, project))
}

pub fn answer<A: DeserializeOwned, R: Into<Reply>>(
    arguments: &str,
    tool: impl FnOnce(A) -> Result<R>,
) -> Reply {
    // Without this a panic is a bare trap.
    std::panic::set_hook(Box::new(|panic| context::explain_trap(&panic.to_string())));
    serde_json::from_str(arguments)
        .map_err(|error| Error::invalid(format!("Bad arguments: {error}")))
        .and_then(tool)
        .map_or_else(|error| Reply::failure(error.message), Into::into)
}
