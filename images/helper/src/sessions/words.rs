//! Reads the quoting that shells use when they list variables and aliases.

/// One command of such a listing.
pub struct Statement<'a> {
    pub source: &'a [u8],
    /// With their quotes removed.
    pub words: Vec<Vec<u8>>,
}

pub fn statements(mut text: &[u8]) -> impl Iterator<Item = Statement<'_>> {
    // Every command has two listings read, and growing each word from nothing would be most of that work.
    let room = || Vec::with_capacity(64);
    std::iter::from_fn(move || {
        let (start, mut words, mut word) = (text, Vec::new(), room());
        text.first()?;
        loop {
            let length = start.len() - text.len();
            match text.split_off_first() {
                None | Some(b'\n') => {
                    words.push(word);
                    return Some(Statement { source: &start[..length], words });
                }
                Some(b' ') => words.push(std::mem::replace(&mut word, room())),
                Some(b'\\') => word.extend(text.split_off_first()),
                Some(b'\'') => quoted(&mut text, b'\'', &mut word, |_, word| word.push(b'\\')),
                Some(b'"') => {
                    quoted(&mut text, b'"', &mut word, |text, word| word.extend(text.split_off_first()))
                }
                Some(b'$') if text.first() == Some(&b'\'') => {
                    text = &text[1..];
                    quoted(&mut text, b'\'', &mut word, c_escape);
                }
                Some(&byte) => word.push(byte),
            }
        }
    })
}

fn quoted(text: &mut &[u8], closer: u8, word: &mut Vec<u8>, after_backslash: fn(&mut &[u8], &mut Vec<u8>)) {
    while let Some(&byte) = text.split_off_first().filter(|&&byte| byte != closer) {
        if byte == b'\\' { after_backslash(text, word) } else { word.push(byte) }
    }
}

fn c_escape(text: &mut &[u8], word: &mut Vec<u8>) {
    let digits = text.iter().take(3).take_while(|digit| (b'0'..=b'7').contains(digit)).count();
    if let Some(octal) = text.split_off(..digits).filter(|octal| !octal.is_empty()) {
        word.push(octal.iter().fold(0u8, |value, digit| value.wrapping_mul(8) + (digit - b'0')));
        return;
    }
    word.extend(text.split_off_first().map(|&letter| match letter {
        b'a' => 0x07,
        b'b' => 0x08,
        b't' => b'\t',
        b'n' => b'\n',
        b'v' => 0x0b,
        b'f' => 0x0c,
        b'r' => b'\r',
        b'E' | b'e' => 0x1b,
        other => other,
    }));
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 48, ..Config::default() })]

        #[test]
        fn reads_back_what_real_shells_print(
            value in prop::collection::vec(prop::sample::select(&b"a 7\n\t\x1b'\"\\$`!\xc3\xa9\xff"[..]), 0..12)
        ) {
            for (shell, listing) in [("bash", "declare -p V W"), ("sh", "export -p")] {
                let mut command = Command::new(shell);
                command.args(["-c", listing]).env("V", OsStr::from_bytes(&value)).env("W", "after");
                let printed = command.output().unwrap().stdout;
                let assignments: Vec<_> = statements(&printed).filter_map(|mut each| each.words.pop()).collect();
                prop_assert!(assignments.contains(&[b"V=", &value[..]].concat()), "{shell}");
                prop_assert!(assignments.contains(&b"W=after".to_vec()), "{shell}");
            }
        }
    }
}
