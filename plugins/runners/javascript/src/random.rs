//! `Math.random`. The engine's own needs entropy from the system, which a component is not given.

use std::cell::Cell;

use boa_engine::{Context, JsResult, JsValue, NativeFunction, js_string};

thread_local! {
    static STATE: Cell<u64> = const { Cell::new(0) };
}

pub fn install(seed: u64, context: &mut Context) -> JsResult<()> {
    STATE.set(seed);
    let random =
        NativeFunction::from_fn_ptr(|_, _, _| Ok(JsValue::from(next()))).to_js_function(context.realm());
    context.intrinsics().objects().math().set(js_string!("random"), random, true, context)?;
    Ok(())
}

/// SplitMix64, whose sequences look unrelated even for seeds that are a millisecond apart.
fn next() -> f64 {
    let mut bits = STATE.get().wrapping_add(0x9e37_79b9_7f4a_7c15);
    STATE.set(bits);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^= bits >> 31;
    (bits >> (u64::BITS - f64::MANTISSA_DIGITS)) as f64 / (1_u64 << f64::MANTISSA_DIGITS) as f64
}
