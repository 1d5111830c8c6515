//! `seq` and `yes`, which stream for as long as they are read.

use std::io;

use bashkit::{Command, CommandContext, CommandStatus, Error, async_trait};

const CHUNK: usize = 4096;

/// As from a shell for SIGPIPE.
pub const EXIT_BROKEN_PIPE: i32 = 141;

pub struct Seq;

pub struct Yes;

#[async_trait]
impl Command for Yes {
    async fn execute(&self, context: CommandContext<'_>) -> bashkit::Result<CommandStatus> {
        let line = if context.args.is_empty() { "y".to_owned() } else { context.args.join(" ") } + "\n";
        print(&context, std::iter::repeat(line.repeat(CHUNK.div_ceil(line.len())))).await
    }
}

#[async_trait]
impl Command for Seq {
    async fn execute(&self, context: CommandContext<'_>) -> bashkit::Result<CommandStatus> {
        match sequence(context.args) {
            Ok(pieces) => print(&context, pieces).await,
            Err(why) => fail(&context, &why).await,
        }
    }
}

async fn print(
    context: &CommandContext<'_>,
    mut pieces: impl Iterator<Item = String> + Send,
) -> bashkit::Result<CommandStatus> {
    loop {
        let mut chunk = String::new();
        while chunk.len() < CHUNK
            && let Some(piece) = pieces.next()
        {
            chunk += &piece;
        }
        match context.stdout.write_all(chunk.as_bytes()).await {
            Ok(()) if chunk.len() < CHUNK => return Ok(CommandStatus::success()),
            // `timeout` can only end a command that yields.
            Ok(()) => tokio::task::consume_budget().await,
            Err(Error::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Ok(CommandStatus::with_code(EXIT_BROKEN_PIPE));
            }
            Err(Error::Io(error)) => return fail(context, &format!("write error: {error}")).await,
            Err(error) => return Err(error),
        }
    }
}

async fn fail(context: &CommandContext<'_>, why: &str) -> bashkit::Result<CommandStatus> {
    let _ = context.stderr.write_all(format!("{}: {why}\n", context.name).as_bytes()).await;
    Ok(CommandStatus::with_code(1))
}

/// Counts in units of the smallest decimal place, so that no step is rounded.
fn sequence(arguments: &[String]) -> Result<impl Iterator<Item = String> + use<>, String> {
    let mut separator = "\n".to_owned();
    let mut format = None;
    let mut equal_width = false;
    let mut numbers = Vec::new();
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        let mut value = |short: &str, long: &str| match word
            .strip_prefix(short)
            .or_else(|| word.strip_prefix(long))?
        {
            "" => words.next().cloned(),
            attached => Some(
                attached.strip_prefix('=').filter(|_| word.starts_with("--")).unwrap_or(attached).to_owned(),
            ),
        };
        if let Some(given) = value("-s", "--separator") {
            separator = given;
        } else if let Some(given) = value("-f", "--format") {
            format = Some(Format::parse(&given).ok_or(format!("the format '{given}' needs one %g or %f"))?);
        } else if word == "-w" || word == "--equal-width" {
            equal_width = true;
        } else if word != "--" {
            numbers.push(word.as_str());
        }
    }
    let texts = match numbers[..] {
        [last] => ["1", "1", last],
        [first, last] => [first, "1", last],
        [first, step, last] => [first, step, last],
        _ => return Err("usage: seq [-w] [-s SEPARATOR] [-f FORMAT] [FIRST [STEP]] LAST".to_owned()),
    };
    let texts = texts.map(|text| without_exponent(text).unwrap_or_else(|| text.to_owned()));
    let texts = texts.each_ref().map(String::as_str);
    let places = texts.map(decimal_places);
    let shown = places[0].max(places[1]);
    let scale = places.into_iter().max().unwrap_or(0);
    let units = |text: &str| {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let exact = format!("{whole}{fraction:0<scale$}").parse::<i128>().ok();
        let rough = || {
            Some(
                (text.parse::<f64>().ok().filter(|number| !number.is_nan())? * 10f64.powi(scale as i32))
                    as i128,
            )
        };
        exact.or_else(rough).ok_or(format!("invalid floating point argument: '{text}'"))
    };
    let first = units(texts[0])?;
    let step = units(texts[1])?;
    let last = units(texts[2])?;
    if step == 0 {
        return Err("invalid Zero increment value: '0'".to_owned());
    }

    let plain = move |units: i128, width: usize| {
        let sign = if units < 0 { "-" } else { "" };
        let point = if shown > 0 { "." } else { "" };
        let digits = format!("{:0>1$}", units.unsigned_abs(), scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        format!(
            "{sign}{:0>1$}",
            format!("{whole}{point}{}", &fraction[..shown]),
            width.saturating_sub(sign.len())
        )
    };
    // Zeros at the front count, and places that are not shown do not.
    let written = |text: &str| text.find('.').unwrap_or(text.len()) + shown + usize::from(shown > 0);
    let width = [plain(first, 0).len(), plain(last, 0).len(), written(texts[0]), written(texts[2])]
        .into_iter()
        .max()
        .filter(|_| equal_width);
    let within = move |units: &i128| if step > 0 { *units <= last } else { *units >= last };
    let next = move |units: &i128| units.checked_add(step).filter(within);
    Ok(std::iter::successors(Some(first).filter(within), next).map(move |units| {
        let text = match &format {
            Some(format) => format.apply(units as f64 / 10f64.powi(scale as i32)),
            None => plain(units, width.unwrap_or(0)),
        };
        text + if next(&units).is_some() { &separator } else { "\n" }
    }))
}

fn decimal_places(number: &str) -> usize {
    number.split_once('.').map_or(0, |(_, fraction)| fraction.len())
}

/// `1.50e1` is `15.0`.
fn without_exponent(text: &str) -> Option<String> {
    let (digits, exponent) = text.split_once(['e', 'E'])?;
    let shift = isize::from(exponent.parse::<i16>().ok()?);
    let places = decimal_places(digits).saturating_add_signed(-shift);
    Some(format!("{:.places$}", text.parse::<f64>().ok()?))
}

/// Text around one `%[0-][WIDTH][.PLACES]g` or `f`.
struct Format {
    around: (String, String),
    flag: Option<char>,
    width: usize,
    places: Option<usize>,
}

impl Format {
    fn parse(text: &str) -> Option<Self> {
        let text = text.replace("%%", "\0");
        let (before, rest) = text.split_once('%')?;
        let end = rest.find(['g', 'f'])?;
        let (width, places) = rest[..end].split_once('.').unwrap_or((&rest[..end], "6"));
        Some(Self {
            around: (before.replace('\0', "%"), rest[end + 1..].replace('\0', "%")),
            flag: width.chars().next().filter(|flag| "0-".contains(*flag)),
            width: if width.is_empty() { 0 } else { width.parse::<i16>().ok()?.unsigned_abs().into() },
            places: Some(places.parse::<u8>().ok()?.into()).filter(|_| rest[end..].starts_with('f')),
        })
    }

    fn apply(&self, number: f64) -> String {
        let Self { around: (before, after), flag, width, places } = self;
        let places = places.unwrap_or_else(|| decimal_places(&number.to_string()));
        match flag {
            Some('0') => format!("{before}{number:0width$.places$}{after}"),
            Some(_) => format!("{before}{number:<width$.places$}{after}"),
            None => format!("{before}{number:width$.places$}{after}"),
        }
    }
}
