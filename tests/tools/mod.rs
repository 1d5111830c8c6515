//! The built-in tools.

pub mod commands;
pub mod files;
pub mod patches;
pub mod ports;
mod projects;
pub mod thrift;
