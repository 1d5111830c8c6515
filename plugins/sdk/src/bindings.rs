//! Generated from the WIT package.
#![allow(missing_docs)]

wit_bindgen::generate!({
    path: "wit",
    world: "plugin",
    pub_export_macro: true,
    default_bindings_module: "::dsh_sdk::bindings",
});
