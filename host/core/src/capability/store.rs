use serde_json::json;

use super::Scope;
use super::bindings::store::Host;
use super::bindings::{Handle, Outcome};
use super::scope::{done, entry};
use crate::Result;
use crate::database::Database;
use crate::plugin::Capability::Store;

impl Host for Scope {
    async fn get(&mut self, _: Handle, key: String) -> Outcome<Option<Vec<u8>>> {
        let get = self.in_store(|database, plugin| database.store_get(plugin, &key));
        self.query(Store, entry("store.get", &key, json!({})), get).await
    }

    async fn set(&mut self, _: Handle, key: String, value: Vec<u8>) -> Outcome<()> {
        let set = self.in_store(|database, plugin| database.store_set(plugin, &key, &value));
        Ok(self.effect(Store, entry("store.set", &key, json!({ "bytes": value.len() })), set, done).await?)
    }

    async fn delete(&mut self, _: Handle, key: String) -> Outcome<()> {
        let delete = self.in_store(|database, plugin| database.store_delete(plugin, &key));
        Ok(self.effect(Store, entry("store.delete", &key, json!({})), delete, done).await?)
    }

    async fn keys(&mut self, _: Handle) -> Outcome<Vec<String>> {
        self.query(Store, entry("store.keys", "", json!({})), self.in_store(Database::store_keys)).await
    }
}

impl Scope {
    /// The plugin's name comes from the host, so it cannot reach another's store.
    async fn in_store<T>(&self, work: impl FnOnce(&Database, &str) -> Result<T>) -> Result<T> {
        self.project()?;
        work(&self.call.database, &self.call.author.plugin)
    }
}
