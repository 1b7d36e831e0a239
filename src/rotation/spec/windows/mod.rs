//! The windows of a spec, and when they are open. croner and jiff know the calendar.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use chrono::TimeDelta;
use croner::{
    Cron, CronError, YEAR_UPPER_LIMIT,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::{
    Timestamp, ZonedDateTime,
    tz::{TimeZone, TimeZoneDatabase},
};

use crate::{
    api::{
        self, Duration,
        names::shorten,
        rules::{self, message},
    },
    time::Time,
};

/// What each field of a cron expression must be.
const FIELDS: [&str; 5] = [
    message::MINUTE,
    message::HOUR,
    "the day of the month must be from 1 to 31",
    "the month must be from 1 to 12, or from jan to dec",
    "the day of the week must be from 0 to 7, or from mon to sun",
];

/// For each field, a range over its end that is written in two parts.
const SPLIT_RANGES: [&str; 5] = ["50-59,0-10", "22-23,0-2", "28-31,1-3", "nov-dec,jan-feb", "fri-sun,mon"];

/// The times at which tokens may change. With no windows, that is always.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Windows(Arc<[Window]>);

/// A window that was checked, and so opens.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Window {
    cron: Cron,
    duration: Duration,
    zone: TimeZone,
}

/// One occurrence of a window. It is open at `start`, and closed at `end`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Opening<'a> {
    pub start: Time,
    pub end: Time,
    pub window: &'a Window,
}

impl Windows {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn allow(&self, time: Time) -> bool {
        self.is_empty() || self.open_or_next(time).is_some_and(|opening| opening.start <= time)
    }

    /// The first opening that has not ended at `time`.
    pub fn open_or_next(&self, time: Time) -> Option<Opening<'_>> {
        let openings =
            self.0.iter().filter_map(|window| window.after(time - TimeDelta::from(window.duration)));
        openings.min_by_key(|opening| opening.start)
    }

    /// The first opening that starts after `time`.
    pub fn after(&self, time: Time) -> Option<Opening<'_>> {
        self.0.iter().filter_map(|window| window.after(time)).min_by_key(|opening| opening.start)
    }

    /// Of the openings that have started by `time`, the last to end.
    pub fn open_or_last(&self, time: Time) -> Option<Opening<'_>> {
        self.0.iter().filter_map(|window| window.started_by(time)).max_by_key(|opening| opening.end)
    }
}

impl FromIterator<Window> for Windows {
    fn from_iter<I: IntoIterator<Item = Window>>(windows: I) -> Self {
        Self(windows.into_iter().collect())
    }
}

impl Window {
    /// An error begins with the name of the field.
    pub fn new(api::Window { cron, duration, time_zone }: &api::Window) -> Result<Self, String> {
        if !(rules::MIN_WINDOW..=rules::MAX_DURATION).contains(duration) {
            return Err(format!("duration: {}", rules::duration_range(rules::MIN_WINDOW)));
        }
        let name = time_zone.as_deref().unwrap_or("UTC").trim();
        // Never the machine's zone files: the operator and every command must agree, and the image has none.
        let zone = TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown());
        let zone = zone.ok_or_else(|| {
            format!("timeZone: {:?} is unknown: it {}", shorten(name, 64), message::TIME_ZONE)
        })?;
        let parsed = parse(cron).map_err(|flaw| format!("cron: {flaw}"))?;
        let window = Self { cron: parsed, duration: *duration, zone };
        match window.ever_opens() {
            true => Ok(window),
            false => Err(format!("cron: {cron:?} never fires: check its day and month")),
        }
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    /// A time as people in the window's zone read it: `Tue 2030-01-01 09:00 Europe/Berlin`.
    pub fn local(&self, time: Time) -> String {
        let local = self.zoned(time).map(|zoned| zoned.strftime("%a %Y-%m-%d %H:%M").to_string());
        format!("{} {}", local.unwrap_or_default(), self.zone_name())
    }

    /// croner searches up to a fixed year before it gives up, which takes long from today. Every
    /// combination of date and weekday comes up in the 50 years before that one.
    fn ever_opens(&self) -> bool {
        let year = chrono::NaiveDate::from_yo_opt(YEAR_UPPER_LIMIT - 50, 1).unwrap_or_default();
        self.after(year.and_time(chrono::NaiveTime::MIN).and_utc()).is_some()
    }

    fn after(&self, time: Time) -> Option<Opening<'_>> {
        self.opening(self.cron.find_next_occurrence(&self.zoned(time)?, false))
    }

    fn started_by(&self, time: Time) -> Option<Opening<'_>> {
        self.opening(self.cron.find_previous_occurrence(&self.zoned(time)?, true))
    }

    fn opening(&self, start: Result<ZonedDateTime, CronError>) -> Option<Opening<'_>> {
        let start = Time::from_timestamp(start.ok()?.timestamp().as_second(), 0)?;
        Some(Opening { start, end: start + TimeDelta::from(self.duration), window: self })
    }

    fn zoned(&self, time: Time) -> Option<ZonedDateTime> {
        Some(Timestamp::from_second(time.timestamp()).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

impl Hash for Window {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.cron, self.duration).hash(state);
    }
}

fn parse(cron: &str) -> Result<Cron, String> {
    if cron.len() > rules::MAX_CRON_LENGTH {
        return Err(format!("must be at most {} bytes", rules::MAX_CRON_LENGTH));
    }
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        // `0/15`, as a CronJob takes it.
        .sloppy_ranges(true)
        // So that `0 2,14 * * *` opens once on a night when the clocks change, as `0 2 * * *` does.
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build();
    parser.parse(&end_steps_on_saturday(cron)).map_err(|_| name_the_flaw(&parser, cron))
}

/// In a CronJob, the weekday `1/2` means `1-6/2`. croner would count on to 7, which is Sunday.
fn end_steps_on_saturday(cron: &str) -> String {
    let [minute, hour, day, month, weekdays] = cron.split_whitespace().collect::<Vec<_>>()[..] else {
        return cron.to_owned();
    };
    let is_one_day = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric());
    let weekdays = weekdays.split(',').map(|part| match part.split_once('/') {
        Some((first, step)) if is_one_day(first) && first.parse() != Ok(7) => format!("{first}-6/{step}"),
        _ => part.to_owned(),
    });
    format!("{minute} {hour} {day} {month} {}", weekdays.collect::<Vec<_>>().join(","))
}

/// croner's errors do not say which field is wrong, so each is tried alone.
fn name_the_flaw(parser: &CronParser, cron: &str) -> String {
    let fields: Vec<&str> = cron.split_whitespace().collect();
    let is_valid = |index: usize, field: &str| {
        let mut alone = ["*"; FIELDS.len()];
        alone[index] = field;
        parser.parse(&alone.join(" ")).is_ok()
    };
    let mut indexes = (0..FIELDS.len()).filter(|_| fields.len() == FIELDS.len());
    let Some(index) = indexes.find(|&index| !is_valid(index, fields[index])) else {
        return message::CRON_FIELDS.to_owned();
    };
    let runs_backwards = |range: &&str| {
        let reversed = range.split_once('-').map(|(first, last)| format!("{last}-{first}"));
        !is_valid(index, range) && reversed.is_some_and(|reversed| is_valid(index, &reversed))
    };
    let mut ranges = fields[index].split(',').filter_map(|part| part.split('/').next());
    match ranges.find(runs_backwards) {
        Some(range) => format!(
            "the range {range:?} starts after its end, and a range cannot wrap around: write it in two parts, like {}",
            SPLIT_RANGES[index]
        ),
        None => format!("cannot read {:?}: {}", fields[index], FIELDS[index]),
    }
}

#[cfg(test)]
mod tests;
