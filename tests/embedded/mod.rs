//! The virtual backend, beyond the shared suite.

mod language;
mod life;
mod presets;
mod runaways;
mod storage;
