//! Makes a reply of what a script produced.

use dsh_runner_api::DONE;
use dsh_sdk::process::Output;
use dsh_sdk::{Reply, json};

pub fn reply(mut output: Output, preamble: &str) -> Reply {
    if output.exit_code == 0 {
        return if output.stdout.is_empty() { DONE.into() } else { output.stdout.into() };
    }
    // For a syntax error bash quotes the line, and the first line starts with the preamble.
    output.stderr =
        output.stderr.replace(preamble, "").split_inclusive('\n').map(without_descriptor).collect();
    let status = format!("Exit code {}", output.exit_code);
    let parts = [output.stderr.trim_end(), output.stdout.trim_end(), &status];
    let text = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n");
    Reply::new(text, json!(output)).failed_if(true)
}

/// A shell's complaints name the file that it reads, which here is a descriptor.
fn without_descriptor(line: &str) -> String {
    let is_descriptor = |field: &str| {
        field
            .strip_prefix("/dev/fd/")
            .and_then(|rest| rest.strip_suffix(": "))
            .is_some_and(|number| number.parse::<u8>().is_ok())
    };
    let fields = || line.split_inclusive(": ");
    let from_shell = fields().next().is_some_and(|first| is_descriptor(first) || first.ends_with("sh: "));
    fields().filter(|field| !(from_shell && is_descriptor(field))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exit_code_decides_what_is_said() {
        for (stdout, stderr, exit_code, text) in [
            ("out\n", "noise\n", 0, "out\n"),
            ("", "", 0, "Done."),
            ("", "sh: /dev/fd/63: line 3: x: not found\n", 127, "sh: line 3: x: not found\nExit code 127"),
            ("out\n", "bad\n", 3, "bad\nout\nExit code 3"),
            ("", "/dev/fd/63: line 1: `export A='1'; ls )'\n", 2, "line 1: `ls )'\nExit code 2"),
        ] {
            let reply =
                reply(Output { stdout: stdout.into(), stderr: stderr.into(), exit_code }, "export A='1'; ");
            assert_eq!((reply.text.as_str(), reply.is_error), (text, exit_code != 0));
        }
    }
}
