//! The `extend` request, which moves the end of a running grace period later.

use crate::{
    api::{
        RequestKind::Extend,
        RequestResult::{Done, Refused},
    },
    rotation::{ledger::Ledger, schedule, spec::Rotation},
    time::{Time, parse_stamp, stamp},
};

pub fn serve(rotation: &Rotation, ledger: &mut Ledger, now: Time) {
    let Some(request) = ledger.request(Extend).filter(|request| request.is_pending()) else { return };
    let end = match new_end(&request.id, rotation, ledger, now) {
        Ok(end) => end,
        Err(cause) => return ledger.answer(Extend, Refused, cause),
    };
    let planned = schedule::next_rotation_at(rotation, ledger, now);
    let Some(previous) = &mut ledger.previous else { return };
    previous.grace_ends_at = Some(end);
    let mut message = format!("revision {} works until {}", previous.issued.revision, stamp(end));
    if let Some(moved) = schedule::next_rotation_at(rotation, ledger, now).filter(|&at| Some(at) != planned) {
        message += &format!(", and the next rotation is put off until {}", stamp(moved));
    }
    ledger.answer(Extend, Done, message);
}

/// The end that was asked for, or why it cannot be.
fn new_end(asked: &str, rotation: &Rotation, ledger: &Ledger, now: Time) -> Result<Time, String> {
    let asked = parse_stamp(asked).ok_or(
        "the value must be a time in RFC 3339, such as 2030-01-31T17:00:00Z: use `tokenrotor extend`",
    )?;
    let previous = ledger.previous.as_ref().ok_or("there is no previous token that is still alive")?;
    let (revision, expires_at) = (previous.issued.revision, previous.issued.expires_at);
    let latest = schedule::delivery_limit(&previous.issued, ledger.current.as_ref());
    match previous.grace_ends_at {
        _ if previous.issued.marker.is_none() => {
            Err(format!("revision {revision} has no marker, and stays valid until {}", stamp(expires_at)))
        }
        None => Err(format!(
            "the grace period of revision {revision} has not begun: it is kept until the new token is delivered, \
             at most until {}",
            stamp(latest)
        )),
        Some(end) if asked < end => Err(format!(
            "revision {revision} already works until {}: only `tokenrotor finalize` ends it sooner",
            stamp(end)
        )),
        Some(_) if asked <= now => Err(format!("{} has passed", stamp(asked))),
        Some(_) if let Some(last) = rotation.ends_at().filter(|&last| last < asked.min(latest)) => {
            Err(format!("the latest possible time is {}, when the rotation ends", stamp(last)))
        }
        Some(end) if asked > latest.max(end) => {
            let cause = match latest < expires_at {
                true => {
                    "the current token has used 90% of its life, and the next one needs the slot".to_owned()
                }
                false => format!("revision {revision} expires"),
            };
            Err(format!("the latest possible time is {}, when {cause}", stamp(latest.max(end))))
        }
        Some(_) => Ok(asked),
    }
}
