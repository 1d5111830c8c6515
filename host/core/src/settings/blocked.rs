//! The operator's list of blocked commands, which stops accidents and not intent.

use serde::Deserialize;

use super::security::Security;
use crate::script::{self, program};

/// A program, and words that must be among its arguments, in order.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Rule(Vec<String>);

impl Security {
    /// The first rule that the script breaks.
    pub fn blocks(&self, script: &str) -> Option<String> {
        let rules = self.blocked_commands.as_ref().filter(|rules| !rules.is_empty())?;
        let commands = script::commands(script);
        let rule = rules.iter().find(|rule| commands.iter().any(|command| rule.matches(command)))?;
        Some(rule.0.join(" "))
    }
}

impl Rule {
    fn matches(&self, command: &[String]) -> bool {
        let (mut wanted, mut words) = (self.0.iter(), command.iter());
        wanted.next().map(|name| program(name)) == words.next().map(|name| program(name))
            && wanted.all(|wanted| words.any(|word| word == wanted))
    }
}

impl TryFrom<String> for Rule {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let words: Vec<String> = text.split_whitespace().map(str::to_owned).collect();
        if words.is_empty() { Err("a blocked command cannot be empty") } else { Ok(Self(words)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_told_from_mere_words() {
        let security: Security =
            toml::from_str("blocked_commands = ['git push', 'shutdown', 'rm -rf /']").unwrap();
        for (script, blocked) in [
            ("git push", true),
            ("cd x && /usr/bin/git -C y push origin", true),
            ("if true; then A=1 sudo -u root env B=2 timeout 5 shutdown; fi", true),
            ("echo \"now: $(shut\\down)\"", true),
            ("echo `git \"push\"`", true),
            ("bash -lc 'ls; rm -rf /'", true),
            ("echo $((1 << 2))\n(shutdown)", true),
            ("cat <<-'END'\ntext\nEND\ngit \\\n push", true),
            ("cat <<END >notes\nshutdown\nEND", false),
            ("echo shutdown 'git push' \"; shutdown\" # ; shutdown", false),
            ("git commit -m 'push it'; git pull", false),
            ("rm -rf /tmp/x; ./shutdown.sh", false),
            (&"$(".repeat(100_000), false),
        ] {
            assert_eq!(security.blocks(script).is_some(), blocked, "{script:.80}");
        }
    }
}
