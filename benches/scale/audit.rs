//! Follows the API server's audit log, which tells what was called and when at no cost to the server.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    thread::sleep,
    time::{Duration, Instant},
};

use chrono::{DateTime, Utc};
use serde::Deserialize;
use testbed::ControlPlane;

pub struct Audit {
    reader: BufReader<File>,
    line: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Call {
    pub verb: String,
    #[serde(rename = "requestURI")]
    pub uri: String,
    user_agent: String,
    response_status: Status,
    #[serde(rename = "requestReceivedTimestamp")]
    pub received_at: DateTime<Utc>,
    #[serde(rename = "stageTimestamp")]
    pub answered_at: DateTime<Utc>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Status {
    code: u16,
}

impl Call {
    pub fn path(&self) -> &str {
        self.uri.split('?').next().unwrap()
    }

    pub fn is(&self, verb: &str, path_end: &str) -> bool {
        self.verb == verb && self.response_status.code < 300 && self.path().ends_with(path_end)
    }

    pub fn is_marker_deletion(&self) -> bool {
        self.is("delete", "-slot-a") || self.is("delete", "-slot-b")
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list") && !self.path().ends_with("reviews")
    }

    /// One whose answer serves every rotation.
    pub fn is_shared(&self) -> bool {
        self.verb == "list"
            || ["accessreviews", "cluster-info", "admissionpolic"].iter().any(|part| self.uri.contains(part))
    }
}

impl Audit {
    pub fn follow(plane: &ControlPlane) -> Self {
        Self { reader: BufReader::new(File::open(&plane.server.audit_log).unwrap()), line: String::new() }
    }

    /// The product's calls since the last look, without the watches.
    pub fn news(&mut self) -> Vec<Call> {
        let mut calls = Vec::new();
        while self.reader.read_line(&mut self.line).unwrap() > 0 && self.line.ends_with('\n') {
            let call: Call = serde_json::from_str(&std::mem::take(&mut self.line)).unwrap();
            calls.extend(
                Some(call).filter(|call| call.user_agent.starts_with("tokenrotor/") && call.verb != "watch"),
            );
        }
        calls
    }

    /// The calls up to the `count`th that is `awaited`, and that one's time.
    pub fn until(&mut self, count: usize, awaited: impl Fn(&Call) -> bool) -> (Vec<Call>, DateTime<Utc>) {
        let (mut calls, mut times, deadline) =
            (Vec::new(), Vec::new(), Instant::now() + Duration::from_secs(900));
        while times.len() < count {
            assert!(Instant::now() < deadline, "only {} of {count} awaited calls came", times.len());
            sleep(Duration::from_millis(50));
            let news = self.news();
            times.extend(news.iter().filter(|call| awaited(call)).map(|call| call.answered_at));
            calls.extend(news);
        }
        (calls, times[count - 1])
    }

    /// The calls until two seconds have had no more than a stray periodic check.
    pub fn until_quiet(&mut self) -> Vec<Call> {
        let mut calls = Vec::new();
        for _ in 0..450 {
            sleep(Duration::from_secs(2));
            let news = self.news();
            let is_quiet =
                !news.iter().any(Call::is_write) && news.iter().filter(|call| !call.is_shared()).count() <= 8;
            calls.extend(news);
            if is_quiet {
                return calls;
            }
        }
        panic!("the operator never came to rest");
    }
}
