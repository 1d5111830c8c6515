//! `iconv`.

use encoding_rs::Encoding;

use super::run::{IS_A_FOLDER, Outcome, Run};

pub async fn iconv(run: &mut Run<'_>) -> Outcome {
    let [from, to] = ["f", "t"].map(|key| run.value(key).unwrap_or("utf-8".to_owned()).to_lowercase());
    let skips = run.has("c") || to.ends_with("//ignore");
    // Only these have a byte-order mark, which is read here but not written.
    let is_marked = |name: &str| matches!(name, "utf-16" | "unicode" | "csunicode");
    let target = Some(to.trim_end_matches("//ignore")).filter(|to| !is_marked(to)).and_then(Charset::named);
    let (Some(source), Some(target)) = (Charset::named(&from), target) else {
        return run.cannot(&format!("convert from {from} to {to}"));
    };
    for name in run.operands_or("-") {
        if run.is_folder(&name).await {
            return Err(format!("{name}: {IS_A_FOLDER}"));
        }
        let Some(content) = run.read_or_complain(&name).await else { continue };
        let decoded = match Encoding::for_bom(&content) {
            Some((order, length)) if is_marked(&from) && order != encoding_rs::UTF_8 => {
                Charset::Web(order).decode(&content[length..])
            }
            _ => source.decode(&content),
        };
        for each in decoded {
            match each.and_then(|each| target.encode(each)) {
                Some(bytes) => run.stdout.extend(bytes),
                None if skips => {}
                None => return Err(format!("{name}: illegal input sequence")),
            }
        }
    }
    let Some(name) = run.value("o") else { return Ok(()) };
    let converted = std::mem::take(&mut run.stdout);
    run.write(&name, &converted).await
}

#[derive(Clone, Copy)]
enum Charset {
    /// Each byte up to this one is its own code point. The web's standard takes these for Windows-1252.
    UpTo(u8),
    Utf8,
    Web(&'static Encoding),
}

impl Charset {
    fn named(name: &str) -> Option<Self> {
        match name.replace(['-', '_'], "").as_str() {
            "ascii" | "usascii" => Some(Self::UpTo(0x7f)),
            "latin1" | "iso88591" => Some(Self::UpTo(0xff)),
            "utf8" => Some(Self::Utf8),
            _ => Encoding::for_label_no_replacement(name.as_bytes()).map(Self::Web),
        }
    }

    /// Nothing stands for bytes that mean no character.
    fn decode(self, bytes: &[u8]) -> Vec<Option<char>> {
        match self {
            Self::UpTo(last) => {
                bytes.iter().map(|byte| (*byte <= last).then_some(char::from(*byte))).collect()
            }
            Self::Utf8 => bytes
                .utf8_chunks()
                .flat_map(|chunk| {
                    chunk.valid().chars().map(Some).chain(chunk.invalid().first().map(|_| None))
                })
                .collect(),
            Self::Web(encoding) => encoding
                .decode_without_bom_handling(bytes)
                .0
                .chars()
                .map(|each| (each != char::REPLACEMENT_CHARACTER).then_some(each))
                .collect(),
        }
    }

    fn encode(self, each: char) -> Option<Vec<u8>> {
        let text = each.to_string();
        match self {
            Self::UpTo(last) => u8::try_from(each).ok().filter(|byte| *byte <= last).map(|byte| vec![byte]),
            Self::Utf8 => Some(text.into()),
            Self::Web(encoding) if encoding == encoding_rs::UTF_16LE => {
                Some(text.encode_utf16().flat_map(u16::to_le_bytes).collect())
            }
            Self::Web(encoding) if encoding == encoding_rs::UTF_16BE => {
                Some(text.encode_utf16().flat_map(u16::to_be_bytes).collect())
            }
            Self::Web(encoding) => {
                Some(encoding.encode(&text)).filter(|(.., failed)| !failed).map(|(bytes, ..)| bytes.into())
            }
        }
    }
}
