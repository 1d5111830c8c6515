//! The engine's one import on this target. It gives `Date` the time, and `Math.random` its seed.

#[allow(unsafe_code)]
// SAFETY: `rquickjs-sys` declares this name with this signature, and nothing else defines it.
#[unsafe(no_mangle)]
extern "C" fn __rquickjs_host_now_us() -> f64 {
    dsh_sdk::context::now_ms() as f64 * 1000.0
}
