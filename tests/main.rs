//! Whole-product tests: the real binary, real components and a real Docker engine. `make test`
//! makes the images and the Python environment that they need.
#![allow(clippy::unwrap_used)]

mod harness;

mod authoring;
mod commands;
mod embedded;
mod engine;
mod files;
mod foreign;
mod kills;
mod manual;
mod memory;
mod people;
mod plugins;
mod ports;
mod projects;
mod protocol;
mod scenarios;
mod shared;
mod survival;
mod trail;
mod undo;
