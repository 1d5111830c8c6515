//! All that a script reaches outside the engine.

use dsh_sdk::{Project, Result, Value};

pub trait Host {
    /// Calls one of [`dsh_runner_api::METHODS`].
    fn call(&self, method: &str, arguments: &[Value]) -> Result<Value>;
}

impl Host for Project {
    fn call(&self, method: &str, arguments: &[Value]) -> Result<Value> {
        dsh_runner_api::call(self, method, arguments)
    }
}
