//! Takes a method's arguments in order. A shell has only words, so numbers and text convert.

use std::slice;
use std::str::FromStr;

use dsh_sdk::{Error, Result, Value};

use crate::to_text;

pub struct Arguments<'a> {
    method: &'a str,
    values: slice::Iter<'a, Value>,
}

impl<'a> Arguments<'a> {
    pub fn new(method: &'a str, values: &'a [Value]) -> Self {
        Self { method, values: values.iter() }
    }

    pub fn any(&mut self, name: &str) -> Result<Value> {
        self.values.next().cloned().ok_or_else(|| self.refuse(name, "is missing"))
    }

    pub fn text(&mut self, name: &str) -> Result<String> {
        self.optional_text(name)?.ok_or_else(|| self.refuse(name, "is missing"))
    }

    pub fn optional_text(&mut self, name: &str) -> Result<Option<String>> {
        match self.values.next() {
            None | Some(Value::Null) => Ok(None),
            Some(Value::Array(_) | Value::Object(_)) => Err(self.refuse(name, "must be text")),
            Some(value) => Ok(Some(to_text(value))),
        }
    }

    pub fn number<N: FromStr>(&mut self, name: &str) -> Result<N> {
        self.optional_number(name)?.ok_or_else(|| self.refuse(name, "is missing"))
    }

    pub fn optional_number<N: FromStr>(&mut self, name: &str) -> Result<Option<N>> {
        let Some(value) = self.values.next().filter(|value| !value.is_null()) else { return Ok(None) };
        let text = to_text(value);
        text.parse()
            .map(Some)
            .map_err(|_| self.refuse(name, &format!("must be a whole number in range, not {text}")))
    }

    fn refuse(&self, name: &str, problem: &str) -> Error {
        Error::invalid(format!("{}: {name} {problem}.", self.method))
    }
}

#[cfg(test)]
mod tests {
    use dsh_sdk::json;

    use super::*;

    #[test]
    fn numbers_and_text_convert() {
        let values = [json!("8000"), json!(7), json!(null)];
        let mut args = Arguments::new("m", &values);
        assert_eq!(args.number::<u16>("port").unwrap(), 8000);
        assert_eq!(args.text("key").unwrap(), "7");
        assert_eq!(args.optional_number::<u16>("host_port").unwrap(), None);
        assert_eq!(args.optional_text("search").unwrap(), None);
    }

    #[test]
    fn a_refusal_names_the_method_and_the_argument() {
        let values = [json!(70000), json!({})];
        let mut args = Arguments::new("m", &values);
        assert_eq!(
            args.number::<u16>("port").unwrap_err().message,
            "m: port must be a whole number in range, not 70000."
        );
        assert_eq!(args.text("path").unwrap_err().message, "m: path must be text.");
        assert_eq!(args.any("value").unwrap_err().message, "m: value is missing.");
    }
}
