use proptest::prelude::*;

use super::*;
use crate::time::stamp;

fn window(cron: &str, duration: &str, zone: &str) -> Result<Window, String> {
    Window::new(&api::Window {
        time_zone: Some(zone.into()),
        ..api::Window::new(cron, duration.parse().unwrap())
    })
}

fn at(time: &str) -> Time {
    time.parse().unwrap()
}

/// Each is found from both sides, and is open from its first second to its last.
#[track_caller]
fn assert_opens(cron: &str, zone: &str, starts: &[&str]) {
    let windows = Windows::from_iter(window(cron, "20m", zone));
    let mut time = at(starts[0]) - TimeDelta::minutes(30);
    for &start in starts {
        let opening = windows.open_or_next(time).unwrap();
        assert_eq!(stamp(opening.start), start, "{cron} in {zone}");
        assert_eq!(windows.open_or_last(opening.end), Some(opening), "{cron} in {zone}");
        let tick = TimeDelta::milliseconds(1);
        let edges = [opening.start - tick, opening.start, opening.end - tick, opening.end];
        assert_eq!(edges.map(|edge| windows.allow(edge)), [false, true, true, false], "{start}");
        time = opening.end;
    }
}

#[test]
fn a_window_keeps_its_local_time_over_both_changes_of_the_clocks() {
    assert_opens("0 9 * * *", "Europe/Berlin", &["2030-03-30T08:00:00Z", "2030-03-31T07:00:00Z"]);
    assert_opens("0 9 * * *", "Europe/Berlin", &["2030-10-26T07:00:00Z", "2030-10-27T08:00:00Z"]);
}

#[test]
fn a_time_that_the_clocks_skip_opens_right_after_the_change() {
    let starts = ["2030-03-30T01:30:00Z", "2030-03-31T01:00:00Z", "2030-04-01T00:30:00Z"];
    assert_opens("30 2 * * *", "Europe/Berlin", &starts);
    let starts = ["2030-03-30T13:30:00Z", "2030-03-31T01:00:00Z", "2030-03-31T12:30:00Z"];
    assert_opens("30 2,14 * * *", "Europe/Berlin", &starts);
}

#[test]
fn a_time_that_the_clocks_repeat_opens_once() {
    let starts = ["2030-10-26T00:30:00Z", "2030-10-27T00:30:00Z", "2030-10-28T01:30:00Z"];
    assert_opens("30 2 * * *", "Europe/Berlin", &starts);
}

#[test]
fn with_a_wildcard_or_a_step_a_time_that_the_clocks_skip_does_not_open() {
    for cron in ["30 */2 * * *", "30 0-4/2 * * *"] {
        assert_opens(cron, "Europe/Berlin", &["2030-03-30T23:30:00Z", "2030-03-31T02:30:00Z"]);
    }
    assert_opens("30 * * * *", "Europe/Berlin", &["2030-03-31T00:30:00Z", "2030-03-31T01:30:00Z"]);
    assert_opens("30/30 2 * * *", "Europe/Berlin", &["2030-03-30T01:30:00Z", "2030-04-01T00:30:00Z"]);
}

#[test]
fn with_a_wildcard_or_a_step_a_time_that_the_clocks_repeat_opens_twice() {
    for cron in ["30 * * * *", "30 */2 * * *", "30 0-4/2 * * *", "30/30 2 * * *"] {
        assert_opens(cron, "Europe/Berlin", &["2030-10-27T00:30:00Z", "2030-10-27T01:30:00Z"]);
    }
}

#[test]
fn a_range_of_hours_follows_the_clocks_as_a_single_hour_does() {
    assert_opens("30 1-2 * * *", "Europe/Berlin", &["2030-03-31T00:30:00Z", "2030-03-31T01:00:00Z"]);
    assert_opens("30 2-3 * * *", "Europe/Berlin", &["2030-10-27T00:30:00Z", "2030-10-27T02:30:00Z"]);
}

#[test]
fn a_duration_is_elapsed_time_when_the_clocks_change_in_it() {
    let windows = Windows::from_iter(window("0 22 * * sat", "8h", "Europe/Berlin"));
    for (night, end) in
        [("2030-03-31T01:30:00Z", "2030-03-31 07:00"), ("2030-10-27T01:30:00Z", "2030-10-27 05:00")]
    {
        let opening = windows.open_or_next(at(night)).unwrap();
        assert_eq!(opening.window.local(opening.end), format!("Sun {end} Europe/Berlin"));
    }
}

#[test]
fn a_window_stays_open_over_midnight_into_a_day_that_it_does_not_name() {
    let windows = Windows::from_iter(window("0 22 * * fri", "4h", "UTC"));
    let times =
        ["2030-01-04T01:00:00Z", "2030-01-04T23:00:00Z", "2030-01-05T01:59:59Z", "2030-01-05T02:00:00Z"];
    assert_eq!(times.map(|time| windows.allow(at(time))), [false, true, true, false]);
}

#[test]
fn the_weekend_can_be_written_in_every_usual_way() {
    for days in ["sat-sun", "SAT,Sun", "6-7", "0,6"] {
        let starts = ["2030-01-05T09:00:00Z", "2030-01-06T09:00:00Z", "2030-01-12T09:00:00Z"];
        assert_opens(&format!("0 9 * * {days}"), "UTC", &starts);
    }
}

#[test]
fn a_step_from_a_weekday_ends_on_saturday_as_in_a_cronjob() {
    for (days, expected) in [
        ("1/2", "Mon Wed Fri"),
        ("MON/2", "Mon Wed Fri"),
        ("2,4/3", "Tue Thu"),
        ("6/1", "Sat"),
        ("sun/3", "Wed Sat Sun"),
        ("*/2", "Tue Thu Sat Sun"),
        ("1-7/2", "Mon Wed Fri Sun"),
        ("7/2", "Sun"),
    ] {
        let windows = Windows::from_iter(window(&format!("0 9 * * {days}"), "1h", "UTC"));
        let week = (0..7).map(|day| at("2030-01-07T09:00:00Z") + TimeDelta::days(day));
        let open: Vec<_> =
            week.filter(|&time| windows.allow(time)).map(|time| time.format("%a").to_string()).collect();
        assert_eq!(open.join(" "), expected, "{days}");
    }
}

#[test]
fn each_range_that_a_refusal_suggests_is_valid() {
    window(&SPLIT_RANGES.join(" "), "1h", "UTC").unwrap();
}

#[test]
fn sunday_is_0_and_7() {
    for cron in ["0 0 * * 0", "0 0 * * 7", "0 0 * * sun", "@weekly", " 0  0\t* * 7\r\n"] {
        assert_opens(cron, "UTC", &["2030-01-06T00:00:00Z", "2030-01-13T00:00:00Z"]);
    }
}

#[test]
fn a_zone_may_be_45_minutes_off_the_hour_and_a_day_ahead() {
    assert_opens("0 9 * * *", "Asia/Kathmandu", &["2030-01-01T03:15:00Z", "2030-01-02T03:15:00Z"]);
    assert_opens("0 5 * * tue", "Asia/Kathmandu", &["2030-01-07T23:15:00Z", "2030-01-14T23:15:00Z"]);
}

#[test]
fn a_window_that_opens_once_in_years_is_valid() {
    assert_opens("0 0 29 2 *", "UTC", &["2032-02-29T00:00:00Z", "2036-02-29T00:00:00Z"]);
}

#[test]
fn a_refusal_names_the_field_and_the_cause() {
    for (cron, duration, zone, flaw) in [
        ("0 0 30 2 *", "1h", "UTC", r#"cron: "0 0 30 2 *" never fires"#),
        ("0 0 31 apr,jun *", "1h", "UTC", "cron: \"0 0 31 apr,jun *\" never fires"),
        ("0 0 9 * * *", "1h", "UTC", "cron: must have five fields"),
        ("CRON_TZ=UTC 0 9 * * *", "1h", "UTC", "cron: must have five fields"),
        ("", "1h", "UTC", "cron: must have five fields"),
        ("@reboot", "1h", "UTC", "cron: must have five fields"),
        ("0 24 * * *", "1h", "UTC", r#"cron: cannot read "24": the hour must be from 0 to 23"#),
        ("*/0 9 * * *", "1h", "UTC", r#"cron: cannot read "*/0": the minute"#),
        ("0 9 * * fri-mon", "1h", "UTC", r#"cron: the range "fri-mon" starts after its end"#),
        ("0 9,22-2/2 * * *", "1h", "UTC", r#"cron: the range "22-2" starts after its end"#),
        ("0 9 * * fri-mun", "1h", "UTC", r#"cron: cannot read "fri-mun": the day of the week"#),
        ("0 9 * * 8/2", "1h", "UTC", r#"cron: cannot read "8/2": the day of the week"#),
        (&"0,".repeat(200), "1h", "UTC", "cron: must be at most 256 bytes"),
        ("0 9 * * *", "0s", "UTC", "duration: must be between 1s and 3650d"),
        ("0 9 * * *", "1h", "Europe/Berlim", r#"timeZone: "Europe/Berlim" is unknown"#),
        ("0 9 * * *", "1h", "Etc/Unknown", r#"timeZone: "Etc/Unknown" is unknown"#),
        ("0 9 * * *", "1h", "+05:45", r#"timeZone: "+05:45" is unknown"#),
    ] {
        let refusal = window(cron, duration, zone).unwrap_err();
        assert!(refusal.starts_with(flaw), "{refusal}");
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(512))]

    #[test]
    fn any_text_is_refused_or_opens(cron in "((\\*|\\*|[0-9]{1,2}|[-0-9*,/#?LW+]{1,5}|mon|feb) ){5}|\\PC*") {
        if let Ok(window) = window(&cron, "1h", "America/Nuuk") {
            let now = at("2030-01-01T00:00:00Z");
            prop_assert!(window.after(now).is_some_and(|opening| opening.start > now));
            prop_assert!(window.started_by(now).is_some_and(|opening| opening.start <= now));
        }
    }
}
