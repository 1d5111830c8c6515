//! The keeper: one detached `dsh` process for each running project.
//!
//! Servers come and go, so it holds what must outlive them or must not happen twice.
//!
//! | Module | Job |
//! |---|---|
//! | `client`, `requests`, `socket` | Reaching a keeper, and what can be asked of it |
//! | `process`, `answers`, `upgrade` | Being elected, answering, and leaving |
//! | `link`, `folders` | The sandbox's life cycle, and the one stream to its helper |
//! | `relay` | Passing a request on to the helper |
//! | `changes`, `undo` | The workspace's history |
//! | `copies` | A copy's first files, and lending the workspace to a merge |
//! | `ports`, `egress` | Connections into the sandbox, and out of it |
//! | `hosted` | Other people's MCP servers, which run in the sandbox |
//! | `setup`, `services` | What runs once before the project starts, and what runs for as long as it does |
//! | `upkeep` | What nobody asks for, such as the outcomes of unattended tasks |

mod answers;
mod changes;
mod client;
mod copies;
mod egress;
mod folders;
mod hosted;
mod link;
mod ports;
mod process;
mod relay;
pub mod requests;
mod services;
pub mod setup;
mod socket;
#[cfg(test)]
mod tests;
mod undo;
#[cfg(test)]
#[path = "../../../tests/harness/unit.rs"]
mod unit;
mod upgrade;
mod upkeep;

pub use client::Keeper;
pub use ports::Gateway;
pub use process::run;
pub use services::services_of;
pub use socket::Stream;
