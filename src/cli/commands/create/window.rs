//! `--window`

use crate::{
    api::{Duration, Window},
    rotation::spec,
};

/// Reads `CRON DURATION [ZONE]`. No field of a cron expression looks like a duration.
pub fn parse(text: &str) -> Result<Window, String> {
    const FORM: &str =
        "must be a cron expression, a duration and any time zone: '0 9 * * mon-thu 6h Europe/Berlin'";
    let words: Vec<&str> = text.split_whitespace().map(|word| word.trim_end_matches(',')).collect();
    let is_duration = |word: &&str| word.parse::<Duration>().is_ok();
    let (cron, rest) = words.split_at(words.iter().position(is_duration).ok_or(FORM)?);
    let (duration, zone) = match rest {
        [duration @ .., zone] if !is_duration(zone) => (duration, Some((*zone).to_owned())),
        duration => (duration, None),
    };
    let window = Window {
        time_zone: zone,
        ..Window::new(cron.join(" "), duration.concat().parse().map_err(|_| FORM)?)
    };
    spec::Window::new(&window).map(|_| window)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_read_as_people_write_it_or_refused_with_the_cause() {
        for (typed, cron, zone) in [
            ("0 9 * * mon-thu 90m Europe/Berlin", "0 9 * * mon-thu", Some("Europe/Berlin")),
            (" 0 9,15 * * *, 1h 30m, UTC\n", "0 9,15 * * *", Some("UTC")),
            ("@daily 1.5h", "@daily", None),
        ] {
            let window = parse(typed).unwrap();
            assert_eq!(
                (&*window.cron, window.duration.as_secs(), window.time_zone.as_deref()),
                (cron, 5400, zone)
            );
        }
        for (typed, cause) in [
            ("0 9 * * *", "a duration"),
            ("0 9 * * * 1h Central European", "a duration"),
            ("0 24 * * * 1h", "the hour must be"),
            ("0 9 * * * 1h Berlin", "is unknown"),
        ] {
            assert!(parse(typed).unwrap_err().contains(cause), "{typed}");
        }
    }
}
