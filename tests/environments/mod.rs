//! A repository's own environment: builds, set-up, dev containers and services. `host/environment` tests reading the files.

mod building;
mod devcontainers;
mod host_knowledge;
mod rebuilding;
pub mod services;
mod setup;
mod web_application;
