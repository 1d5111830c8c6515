//! The protocol, on standard input and output.

mod clients;
mod protocol;
mod requests;
pub mod scenarios;
