//! Repeats a read, change and commit that lost a race.

use dsh_sdk::{Error, ErrorKind, Result};

/// Every conflict means that another writer got through, so this many at once all succeed, and
/// there is no need to wait between attempts.
const ATTEMPTS: usize = 200;

pub fn on_conflict<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut last = String::new();
    for _ in 0..ATTEMPTS {
        match attempt() {
            Err(error) if error.kind == ErrorKind::Conflict => last = error.message,
            outcome => return outcome,
        }
    }
    let message = format!("Nothing was changed in {ATTEMPTS} attempts; is a program writing there? {last}");
    Err(Error::new(ErrorKind::Conflict, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_only_conflicts_and_not_for_ever() {
        for (kind, failures, expected) in [
            (ErrorKind::Conflict, 49, (true, 50)),
            (ErrorKind::Conflict, usize::MAX, (false, ATTEMPTS)),
            (ErrorKind::Denied, 1, (false, 1)),
        ] {
            let mut attempts = 0;
            let outcome = on_conflict(|| {
                attempts += 1;
                if attempts > failures { Ok(()) } else { Err(Error::new(kind, "no")) }
            });
            assert_eq!((outcome.is_ok(), attempts), expected);
        }
    }
}
