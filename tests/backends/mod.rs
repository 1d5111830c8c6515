//! Each backend by itself, and the suite that all of them pass.

mod cgroup_v2;
pub mod docker;
mod embedded;
mod inside_a_container;
mod kubernetes;
mod native;
mod suite;
