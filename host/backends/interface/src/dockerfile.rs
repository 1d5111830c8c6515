//! As much of a Dockerfile as dsh must know: where its instructions end, what it starts from, and whether it copies files.

use std::collections::{BTreeMap, HashSet};

#[derive(Clone)]
pub struct Dockerfile {
    /// What says how lines are continued, if anything does.
    directive: String,
    instructions: Vec<Instruction>,
}

#[derive(Clone)]
struct Instruction {
    /// In capitals.
    keyword: String,
    flags: Vec<String>,
    /// On one line.
    rest: String,
}

impl Dockerfile {
    pub fn parse(text: &str) -> Self {
        let mut directives = text.lines().map_while(|line| line.strip_prefix('#')?.split_once('='));
        let has_backtick =
            directives.any(|(name, value)| name.trim().eq_ignore_ascii_case("escape") && value.trim() == "`");
        let mut instructions = Vec::new();
        let mut joined = String::new();
        for line in text.lines().filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#'))
        {
            match line.trim_end().strip_suffix(if has_backtick { '`' } else { '\\' }) {
                Some(start) => joined += start,
                None => instructions.push(Instruction::parse(&(std::mem::take(&mut joined) + line))),
            }
        }
        instructions.extend((!joined.trim().is_empty()).then(|| Instruction::parse(&joined)));
        Self { directive: if has_backtick { "# escape=`\n" } else { "" }.to_owned(), instructions }
    }

    pub fn copies_files(&self) -> bool {
        self.instructions
            .iter()
            .any(|it| ["COPY", "ADD"].contains(&&*it.keyword) && it.flag("--from=").is_none())
    }

    /// Declares and sets those of BuildKit's own arguments that it names, such as `TARGETARCH`.
    pub fn set_platform(&mut self, architecture: &str, arguments: &mut BTreeMap<String, String>) {
        let platform = format!("linux/{architecture}");
        for side in ["BUILD", "TARGET"] {
            for (part, value) in [("PLATFORM", platform.as_str()), ("OS", "linux"), ("ARCH", architecture)] {
                let name = format!("{side}{part}");
                if self.instructions.iter().any(|it| it.rest.contains(&name)) {
                    self.instructions.insert(0, Instruction::parse(&format!("ARG {name}")));
                    arguments.entry(name).or_insert_with(|| value.to_owned());
                }
            }
        }
    }

    /// The images that it names, as far as the target.
    pub fn bases(&self, given: &BTreeMap<String, String>, target: Option<&str>) -> Vec<String> {
        let mut arguments = BTreeMap::new();
        let mut stages = HashSet::from(["scratch".to_owned()]);
        let mut bases = Vec::new();
        for instruction in &self.instructions {
            let words: Vec<&str> = instruction.rest.split_whitespace().collect();
            let named = match &*instruction.keyword {
                "ARG" if bases.is_empty() && stages.len() == 1 => {
                    for (name, default) in words.iter().map(|word| word.split_once('=').unwrap_or((word, "")))
                    {
                        let value = given
                            .get(name)
                            .cloned()
                            .unwrap_or(expand(default.trim_matches(['"', '\'']), &arguments));
                        arguments.insert(name.to_owned(), value);
                    }
                    None
                }
                "FROM" if target.is_some_and(|target| stages.contains(&target.to_lowercase())) => break,
                "FROM" => words.first().map(|name| expand(name.trim_matches('"'), &arguments)),
                _ => instruction.flag("--from=").filter(|it| it.parse::<u32>().is_err()).map(str::to_owned),
            };
            bases.extend(named.filter(|name| !stages.contains(&name.to_lowercase())));
            stages.extend(
                words.get(2).filter(|_| instruction.keyword == "FROM").map(|name| name.to_lowercase()),
            );
        }
        bases
    }

    /// For the engine's own builder, with `preamble` after each `FROM` of an image. What only makes BuildKit quicker is
    /// left out. Fails with what needs BuildKit.
    pub fn for_classic_builder(&self, preamble: &str) -> Result<String, String> {
        let mut text = self.directive.clone();
        let mut stages = HashSet::from(["scratch".to_owned()]);
        for Instruction { keyword, flags, rest } in &self.instructions {
            let is_for_speed = |flag: &&String| {
                flag.starts_with("--link") || flag.contains("type=cache") || flag.starts_with("--platform=$")
            };
            let flags: Vec<&str> =
                flags.iter().filter(|flag| !is_for_speed(flag)).map(String::as_str).collect();
            let is_known =
                |flag: &&&str| ["--from=", "--chown=", "--platform="].iter().any(|it| flag.starts_with(it));
            let is_heredoc = |word: &str| {
                word.strip_prefix("<<").is_some_and(|it| {
                    it.starts_with(|first: char| first.is_alphabetic() || "-'\"".contains(first))
                })
            };
            if ["RUN", "COPY", "ADD"].contains(&&**keyword) {
                if let Some(flag) = flags.iter().find(|flag| !is_known(flag)) {
                    return Err(format!("{keyword} {flag}"));
                } else if rest.split_whitespace().any(is_heredoc) {
                    return Err(format!("{keyword} with a here-document"));
                }
            }
            text += &format!("{}\n", [&[&**keyword], &flags[..], &[rest]].concat().join(" "));
            if keyword == "FROM" {
                let words: Vec<String> = rest.split_whitespace().map(str::to_lowercase).collect();
                text += if words.first().is_some_and(|base| stages.contains(base)) { "" } else { preamble };
                stages.extend(words.get(2).cloned());
            }
        }
        Ok(text)
    }

    /// Its instructions, a line each.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.instructions.iter().map(|it| {
            [std::slice::from_ref(&it.keyword), &it.flags[..], std::slice::from_ref(&it.rest)]
                .concat()
                .join(" ")
        })
    }
}

impl Instruction {
    fn parse(line: &str) -> Self {
        fn next_word(text: &str) -> (&str, &str) {
            text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""))
        }
        let (keyword, mut rest) = next_word(line);
        let mut flags = Vec::new();
        while rest.trim_start().starts_with("--") {
            let flag;
            (flag, rest) = next_word(rest);
            flags.push(flag.to_owned());
        }
        Self { keyword: keyword.to_uppercase(), flags, rest: rest.trim().to_owned() }
    }

    fn flag(&self, start: &str) -> Option<&str> {
        self.flags.iter().find_map(|flag| flag.strip_prefix(start))
    }
}

fn expand(text: &str, arguments: &BTreeMap<String, String>) -> String {
    dsh_base::variables::expand(text, &mut |name| arguments.get(name).cloned()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "# syntax=docker/dockerfile:1\r\narg V=\"3\"\r\nARG R\r\nFROM --platform=$BUILDPLATFORM ${R:-hub}/python:$V \\\r\n  AS Base\r\n\
        RUN --mount=type=cache,target=/c a \\\r\n# why\r\n\r\n && b\r\nFROM base AS dev\r\nCOPY --link --from=tools:1 /t /t\r\nFROM other";

    #[test]
    fn bases_follow_arguments_stages_and_the_target() {
        let file = Dockerfile::parse(FILE);
        assert_eq!(file.bases(&BTreeMap::new(), None), ["hub/python:3", "tools:1", "other"]);
        assert_eq!(file.bases(&[("V".into(), "4".into())].into(), Some("base")), ["hub/python:4"]);
        assert!(!file.copies_files());
    }

    #[test]
    fn the_platform_is_known_unless_it_is_given() {
        let mut file = Dockerfile::parse("FROM tools:$TARGETOS-$TARGETARCH\nARG BUILDPLATFORM");
        let mut arguments = BTreeMap::from([("TARGETOS".to_owned(), "given".to_owned())]);
        file.set_platform("arm64", &mut arguments);
        assert_eq!(file.bases(&arguments, None), ["tools:given-arm64"]);
        assert_eq!(Vec::from_iter(arguments.into_values()), ["linux/arm64", "arm64", "given"]);
    }

    #[test]
    fn what_needs_buildkit_is_dropped_or_named() {
        assert_eq!(
            Dockerfile::parse(FILE).for_classic_builder("MORE\n").unwrap(),
            "ARG V=\"3\"\nARG R\nFROM ${R:-hub}/python:$V   AS Base\nMORE\nRUN a  && b\nFROM base AS dev\nCOPY --from=tools:1 /t /t\nFROM other\nMORE\n"
        );
        let refusal = |text| Dockerfile::parse(text).for_classic_builder("").unwrap_err();
        assert_eq!(refusal("RUN --mount=type=secret,id=a b"), "RUN --mount=type=secret,id=a");
        assert_eq!(refusal("RUN cat <<EOF\nx\nEOF"), "RUN with a here-document");
    }
}
