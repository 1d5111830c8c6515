//! The `console` object, whose lines go to the trail.

use std::rc::Rc;

use rquickjs::function::Rest;
use rquickjs::{Ctx, Function, Object, Result, Value};

use crate::api;
use crate::host::Host;

pub fn install<'js>(ctx: &Ctx<'js>, host: Rc<dyn Host>) -> Result<()> {
    let log = Function::new(ctx.clone(), move |ctx: Ctx<'js>, Rest(values): Rest<Value<'js>>| {
        let shown = values.into_iter().map(|value| if value.is_string() { Ok(value) } else { show(value) });
        api::call(&ctx, &*host, "log", &shown.collect::<Result<Vec<_>>>()?)
    })?;
    let console = Object::new(ctx.clone())?;
    for level in ["log", "info", "debug", "warn", "error"] {
        console.set(level, log.clone())?;
    }
    ctx.globals().set("console", console)
}

/// Any value as a string of one line.
pub fn show(value: Value<'_>) -> Result<Value<'_>> {
    value.ctx().eval::<Function<'_>, _>(include_str!("show.js"))?.call((value,))
}
