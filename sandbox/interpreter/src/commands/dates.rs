//! `date` and `touch`.

use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use super::nested::View;
use super::run::{Outcome, Run, reason};

/// What `-r` and `-d` make of the present.
async fn moment(run: &Run<'_>) -> Outcome<ZonedDateTime> {
    let start = match run.value("r") {
        Some(name) => {
            let found = run.find(&name, true).await.map_err(|why| format!("{name}: {why}"))?;
            Timestamp::try_from(found.modified).unwrap_or_default()
        }
        None => Timestamp::now(),
    };
    let zone = if run.has("u") { TimeZone::UTC } else { run.zone()? };
    let start = start.to_zoned_datetime(zone.clone());
    let Some(text) = run.value("d") else { return Ok(start) };
    let parsed = parse_datetime::parse_datetime_at_date(start, &text).ok().and_then(|it| it.into_zoned());
    Ok(parsed.ok_or(format!("invalid date '{text}'"))?.timestamp().to_zoned_datetime(zone))
}

pub async fn date(run: &mut Run<'_>) -> Outcome {
    let iso = run.has("I").then(|| run.value("I").unwrap_or("date".to_owned()));
    let format = match (&run.arguments.operands[..], iso.as_deref(), run.value("rfc-3339").as_deref()) {
        ([format], None, None) if format.starts_with('+') => &format[1..],
        ([], None, None) if run.has("R") => "%a, %d %b %Y %T %z",
        ([], None, None) => "%a %b %e %T %Z %Y",
        ([], Some("date"), _) | ([], _, Some("date")) => "%F",
        ([], Some("hours"), _) => "%FT%H%:z",
        ([], Some("minutes"), _) => "%FT%H:%M%:z",
        ([], Some("seconds" | "s" | "sec"), _) => "%FT%T%:z",
        ([], Some("ns"), _) => "%FT%T,%N%:z",
        ([], _, Some("seconds")) => "%F %T%:z",
        ([], _, Some("ns")) => "%F %T.%N%:z",
        _ => return Err("it takes one format, which starts with +".to_owned()),
    };
    let config = Config::new().custom(PosixCustom::new());
    match BrokenDownTime::from(&moment(run).await?).to_string_with_config(&config, format) {
        Ok(text) if !format.contains("%#") => run.print_line(&text),
        _ => return run.cannot(&format!("print a date as {format}")),
    }
    Ok(())
}

pub async fn touch(run: &mut Run<'_>) -> Outcome {
    let time = if run.has("d") || run.has("r") { Some(moment(run).await?.timestamp()) } else { None };
    let time = time.and_then(|time| std::time::SystemTime::try_from(time).ok());
    let only_accesses = run.has("a") && !run.has("m");
    let makes_none = run.has("c");
    ["d", "r"].into_iter().for_each(|key| run.arguments.remove(key));
    for name in run.operands()? {
        let is_there = run.find(&name, true).await.is_ok();
        if !is_there && makes_none || is_there && only_accesses {
            continue;
        }
        run.arguments.operands = vec![name.clone()];
        run.mend_empty_operands(0);
        if let (false, Some(time)) = (run.delegate(View::default()).await?, time) {
            run.files.set_modified_time(&run.path(&name).await?, time).await.map_err(reason)?;
        }
    }
    Ok(())
}
