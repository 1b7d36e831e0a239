//! `--since` and `--until`.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime, SubsecRound, TimeDelta, Utc};

use crate::{api::Duration, audit::Span, time::Time, workflows::Error};

#[derive(Debug, clap::Args)]
pub struct Period {
    /// The period's start: a date, a time, or a duration before now such as 90d. Dates are in UTC
    #[arg(long, value_name = "TIME", value_parser = Moment::parse)]
    since: Option<Moment>,

    /// The period's end, likewise. A date includes its whole day
    #[arg(long, value_name = "TIME", value_parser = Moment::parse)]
    until: Option<Moment>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Moment {
    Day(NaiveDate),
    At(Time),
    Ago(Duration),
}

impl Period {
    pub fn span(&self) -> Result<Span, Error> {
        let now = Utc::now().trunc_subsecs(0);
        let from = self.since.map(|since| since.time(NaiveTime::MIN, now));
        let to = self.until.map(|until| until.time(NaiveTime::MIN - TimeDelta::seconds(1), now));
        match from.zip(to) {
            Some((from, to)) if to < from => Err(Error::wrong_call("--until is before --since")),
            _ => Ok(Span { from, to }),
        }
    }
}

impl Moment {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        let without_zone = |format| NaiveDateTime::parse_from_str(&text.replace(' ', "T"), format).ok();
        let time = text
            .parse()
            .ok()
            .or(["%FT%T", "%FT%R"].into_iter().find_map(without_zone).map(|it| it.and_utc()));
        let moment =
            text.parse().ok().map(Self::Day).or(time.map(Self::At)).or(text.parse().ok().map(Self::Ago));
        moment.ok_or("must be like 2026-10-01, 2026-10-01T09:00:00+02:00 or 90d")
    }

    fn time(self, of_day: NaiveTime, now: Time) -> Time {
        match self {
            Self::Day(day) => day.and_time(of_day).and_utc(),
            Self::At(time) => time,
            Self::Ago(span) => now - TimeDelta::from(span),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::stamp;

    #[test]
    fn a_time_is_read_as_people_write_it_and_a_last_day_counts_whole() {
        for (typed, until) in [
            (" 2026-12-31 ", "2026-12-31T23:59:59Z"),
            ("2026-12-31 09:30", "2026-12-31T09:30:00Z"),
            ("2026-12-31T09:30:00+02:00", "2026-12-31T07:30:00Z"),
        ] {
            let period = Period { since: None, until: Moment::parse(typed).ok() };
            assert_eq!(period.span().unwrap().to.map(stamp).as_deref(), Some(until));
        }
        assert!(matches!(Moment::parse("90d"), Ok(Moment::Ago(_))));
        assert!(Moment::parse("01/10/2026").unwrap_err().contains("2026-10-01"));
    }
}
