//! Whole-product tests: the real binary, real components and a real Docker engine. `make test`
//! makes the images and the Python environment that they need.
#![allow(clippy::unwrap_used)]

mod harness;

mod authoring;
mod cluster;
mod commands;
mod containment;
mod doctor;
mod embedded;
mod engine;
mod faults;
mod files;
mod foreign;
mod host_files;
mod host_git;
mod http;
mod import;
mod inside;
mod isolation;
mod kills;
mod leftovers;
mod manual;
mod memory;
mod network;
mod patches;
mod people;
mod plugins;
mod ports;
mod projects;
mod protocol;
mod quotas;
mod released;
mod requests;
mod scenarios;
mod secrets;
mod setup;
mod shared;
mod survival;
mod trail;
mod undo;
