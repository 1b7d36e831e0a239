//! A row of the tables `AKSAudit` and `AKSAuditAdmin`, which have an event's fields under other names.

use chrono::NaiveDateTime;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Event;
use crate::{
    audit::reader::{Flaw, Object},
    time::Time,
};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Row {
    audit_id: String,
    verb: String,
    user: Dynamic,
    source_ips: Option<Dynamic>,
    user_agent: Option<String>,
    object_ref: Option<Dynamic>,
    response_status: Option<Dynamic>,
    annotations: Option<Dynamic>,
    request_received_time: String,
    stage_received_time: Option<String>,
}

/// A column that holds JSON. Most exports give the JSON's text, and `az` gives `None` for an empty cell.
#[derive(Deserialize)]
struct Dynamic(Value);

pub fn read(object: &str, take: impl FnOnce(&Event<'_>)) -> Object {
    let Ok(row) = serde_json::from_str::<Row>(object) else { return Object::Envelope };
    let Some(received_at) = time(&row.request_received_time) else {
        return Object::Unreadable(Flaw::UnclearTime);
    };
    let Ok(event) = row.into_event(received_at) else { return Object::Unreadable(Flaw::Damaged) };
    let Ok(event) = Event::deserialize(&event) else { return Object::Unreadable(Flaw::UnknownFields) };
    take(&event);
    Object::Record
}

impl Row {
    fn into_event(self, received_at: Time) -> serde_json::Result<Value> {
        let parsed = |column: Option<Dynamic>| column.map(Dynamic::parse).transpose();
        Ok(json!({
            "auditID": self.audit_id,
            "verb": self.verb,
            "user": self.user.parse()?,
            "sourceIPs": parsed(self.source_ips)?,
            "userAgent": self.user_agent,
            "objectRef": parsed(self.object_ref)?,
            "responseStatus": parsed(self.response_status)?,
            "annotations": parsed(self.annotations)?,
            "requestReceivedTimestamp": received_at,
            "stageTimestamp": self.stage_received_time.as_deref().and_then(time),
        }))
    }
}

impl Dynamic {
    fn parse(self) -> serde_json::Result<Value> {
        match self.0 {
            Value::String(text) if text.is_empty() || text == "None" => Ok(Value::Null),
            Value::String(text) => serde_json::from_str(&text),
            value => Ok(value),
        }
    }
}

/// The tables are in UTC. A time such as `1/2/2026` is refused, since its order depends on who exported it.
fn time(text: &str) -> Option<Time> {
    let without_zone = || text.replace(' ', "T").parse::<NaiveDateTime>().ok();
    text.parse().ok().or_else(|| Some(without_zone()?.and_utc()))
}
