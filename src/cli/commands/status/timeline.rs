//! The two slots, drawn over time.

use crate::{
    api::{Slot, TokenRotationStatus, TokenStatus},
    cli::output::{DIM, GOOD, Styled, WARN},
    time::Time,
};

/// With its labels, this fits 80 columns.
const WIDTH: i32 = 44;

pub fn render(status: &TokenRotationStatus, now: Time) -> Styled {
    let (current, previous) = (status.current.as_ref(), status.previous.as_ref());
    let Some(start) = current.into_iter().chain(previous).map(|token| token.issued_at).min() else {
        return Styled::default();
    };
    let in_use_until = |token: &TokenStatus| {
        status.next_rotation_at.unwrap_or(token.expires_at).min(status.ends_at.unwrap_or(Time::MAX_UTC))
    };
    let works_until = |token: &TokenStatus| token.grace_ends_at.unwrap_or(token.expires_at);
    let end = current.map(in_use_until).into_iter().chain(previous.map(works_until)).fold(now, Time::max);
    let column = |time: Time| {
        let share = (time - start).as_seconds_f64() / (end - start).as_seconds_f64().max(1.0);
        ((share * f64::from(WIDTH - 1)).round() as i32).clamp(0, WIDTH - 1)
    };
    // In use from its issue until `replaced`, and in grace from then until `dead`.
    let bar = |token: &TokenStatus, replaced: Time, dead: Time| -> Styled {
        let cell = |at| match () {
            () if at < column(token.issued_at) || at > column(dead) => " ".into(),
            () if at <= column(replaced) && (at < column(dead) || replaced == dead) => Styled::new(GOOD, '█'),
            () => Styled::new(WARN, '░'),
        };
        (0..WIDTH).map(cell).collect()
    };

    let mut rows: Vec<(Option<Slot>, [Styled; 3])> = Vec::new();
    if let Some(token) = previous {
        let replaced = current.map_or(now, |current| current.issued_at).max(token.issued_at);
        rows.push((
            token.slot,
            [
                format!("rev {}", token.revision).into(),
                "previous".into(),
                bar(token, replaced, works_until(token)),
            ],
        ));
    }
    if let Some(token) = current {
        let until = in_use_until(token).max(now.min(token.expires_at));
        rows.push((
            token.slot,
            [format!("rev {}", token.revision).into(), "current".into(), bar(token, until, until)],
        ));
    }
    if let [(Some(taken), _)] = rows[..] {
        rows.extend(
            Slot::BOTH
                .into_iter()
                .filter(|&slot| slot != taken)
                .map(|slot| (Some(slot), ["-", "no token", ""].map(Styled::from))),
        );
    }
    rows.sort_by_key(|(slot, _)| *slot);

    let indent = " ".repeat(column(now).unsigned_abs() as usize);
    let pointer =
        if indent.len() < 4 { format!("{indent}▲ now") } else { format!("{}now ▲", &indent[4..]) };
    let rows = rows.into_iter().map(|(slot, cells)| {
        let label = slot.map_or("no slot".to_owned(), |slot| format!("slot {slot}"));
        [label.into()].into_iter().chain(cells).collect()
    });
    let under_the_bars = |text| vec![Styled::default(), Styled::default(), Styled::default(), text];
    Styled::table(rows.chain([pointer.into(), Styled::new(DIM, "█ in use   ░ in grace")].map(under_the_bars)))
}
