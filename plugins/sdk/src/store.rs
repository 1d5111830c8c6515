//! The plugin's own key-value store. Capability: `store`.

use crate::bindings::dsh::plugin::store as host;
use crate::{Project, Result, Value};

impl Project {
    /// The value that this plugin stored under `key` in this project.
    pub fn store_get(&self, key: &str) -> Result<Option<Value>> {
        Ok(host::get(self, key)?.map(|bytes| serde_json::from_slice(&bytes)).transpose()?)
    }

    /// Stores a value for later calls.
    pub fn store_set(&self, key: &str, value: impl Into<Value>) -> Result<()> {
        host::set(self, key, value.into().to_string().as_bytes())
    }

    /// Removes a key, if it is there.
    pub fn store_delete(&self, key: &str) -> Result<()> {
        host::delete(self, key)
    }

    /// All keys, sorted.
    pub fn store_keys(&self) -> Result<Vec<String>> {
        host::keys(self)
    }
}
