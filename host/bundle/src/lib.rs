//! What `build.rs` made for the binary to carry.

use dsh_core::{Binary, Bundle};

pub static BUNDLE: Bundle = include!(concat!(env!("OUT_DIR"), "/bundle.rs"));
