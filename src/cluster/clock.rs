//! The API server's time, learned from the `Date` header of its replies.

use std::sync::atomic::{AtomicI64, Ordering};

use chrono::{DateTime, TimeDelta, Utc};
use http::{HeaderMap, header};

use crate::rotation::Time;

/// The header has whole seconds. Within this, our own clock is the more precise one.
const TOLERANCE: TimeDelta = TimeDelta::seconds(2);

#[derive(Default)]
pub struct Clock {
    offset_millis: AtomicI64,
}

impl Clock {
    pub fn now(&self) -> Time {
        Utc::now() + TimeDelta::milliseconds(self.offset_millis.load(Ordering::Relaxed))
    }

    pub fn correct(&self, headers: &HeaderMap, sent_at: Time) {
        let date =
            headers.get(header::DATE).and_then(|date| DateTime::parse_from_rfc2822(date.to_str().ok()?).ok());
        let Some(date) = date.map(|date| date.to_utc()) else { return };
        // A slow reply says little about when it was dated.
        let received_at = self.now();
        let is_prompt = (TimeDelta::zero()..TOLERANCE).contains(&(received_at - sent_at));
        if is_prompt && !(sent_at - TOLERANCE..received_at + TOLERANCE).contains(&date) {
            let offset = date + TimeDelta::milliseconds(500) - Utc::now();
            self.offset_millis.store(offset.num_milliseconds(), Ordering::Relaxed);
            tracing::warn!(
                seconds = offset.num_seconds(),
                "the API server's clock differs from ours; going by the server's"
            );
        }
    }
}
