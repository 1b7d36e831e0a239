//! Reads the files of `-f`, within limits that bound the time and the memory for all of them together.
//!
//! A document becomes a tree, which takes up to a hundred times its size. So only one tree exists at a
//! time, and only the few fields that a command needs are kept from it.

use std::{
    borrow::Cow,
    cell::RefCell,
    fs::File,
    io::{self, Read},
    path::Path,
    rc::Rc,
};

use bytes::BufMut;
use serde_json::{Value, value::RawValue};
use serde_saphyr::{
    Budget, DuplicateKeyPolicy, NonFiniteFloatPolicy,
    budget::{BudgetBreach, BudgetReport, EnforcingPolicy, check_yaml_budget},
};

use crate::{api::annotation, text::read_as_utf8};

/// The size of all files together, as UTF-8. The same limit holds for their keys and values with
/// aliases expanded, and for their rotations' specs as JSON.
const MAX_BYTES: usize = 16 << 20;
/// The nodes (keys, values, lists and maps) of all files together, with aliases expanded. Manifests of
/// [`MAX_BYTES`] have about 1,500,000.
const MAX_NODES: usize = 2_000_000;
/// The nodes written in one document. This bounds its tree, and a `List` is one document.
const MAX_DOCUMENT_NODES: usize = 250_000;
/// The nodes that aliases add to one document. The end of a list or a map counts as one more.
const MAX_ALIASED_NODES: usize = 100_000;
/// The nodes that anchors hold for their aliases, in all files together, counted the same way.
const MAX_ANCHORED_NODES: usize = 250_000;
/// The documents of all files together. The parser goes through every anchor after each document, so
/// this and [`MAX_ANCHORS`] bound its time.
const MAX_DOCUMENTS: usize = 100_000;
/// The anchors of all files together.
const MAX_ANCHORS: usize = 10_000;

/// What is kept of a TokenRotation.
pub struct DeclaredRotation {
    pub api_version: String,
    pub metadata: Metadata,
    /// As JSON, which is far smaller than its tree.
    pub spec: Vec<u8>,
}

/// What is kept of a ServiceAccount.
pub struct DeclaredAccount {
    pub metadata: Metadata,
    /// The value of the annotation [`annotation::ROTATIONS`].
    pub consent: String,
}

/// A field that is not text is empty, which is no valid name.
pub struct Metadata {
    pub namespace: Option<String>,
    pub name: String,
}

/// The objects of one file that matter, in their order.
#[derive(Default)]
pub struct Objects {
    pub rotations: Vec<DeclaredRotation>,
    pub accounts: Vec<DeclaredAccount>,
    spec_bytes: usize,
}

/// The parser hands over each document as soon as it is complete.
impl Extend<Value> for Objects {
    fn extend<I: IntoIterator<Item = Value>>(&mut self, documents: I) {
        documents.into_iter().for_each(|document| self.keep(&document));
    }
}

impl Objects {
    fn keep(&mut self, object: &Value) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let metadata = || Metadata {
            // To kubectl, an empty namespace is no namespace. Charts often render one.
            namespace: Some(&object["metadata"]["namespace"])
                .filter(|&value| !value.is_null() && value != "")
                .map(text),
            name: text(&object["metadata"]["name"]),
        };
        match object["kind"].as_str() {
            Some("TokenRotation") => {
                let (api_version, spec) = (text(&object["apiVersion"]), self.encode(&object["spec"]));
                self.rotations.push(DeclaredRotation { api_version, metadata: metadata(), spec });
            }
            Some("ServiceAccount") => self.accounts.push(DeclaredAccount {
                metadata: metadata(),
                consent: text(&object["metadata"]["annotations"][annotation::ROTATIONS]),
            }),
            _ => object["items"].as_array().into_iter().flatten().for_each(|item| self.keep(item)),
        }
    }

    /// JSON takes six bytes for a control character. Writing stops one byte past the limit, and
    /// [`Reader::read`] then refuses the file.
    fn encode(&mut self, spec: &Value) -> Vec<u8> {
        let mut json = Vec::new();
        _ = serde_json::to_writer((&mut json).limit(MAX_BYTES + 1 - self.spec_bytes).writer(), spec);
        self.spec_bytes += json.len();
        json
    }
}

/// Reads one file after another, and gives each what the earlier ones have left of the limits.
pub struct Reader {
    bytes_left: usize,
    spec_bytes_left: usize,
    budget_left: Budget,
}

impl Reader {
    pub fn new() -> Self {
        let mut budget = budget_of(MAX_NODES);
        budget.max_total_scalar_bytes = MAX_BYTES;
        budget.max_recorded_anchor_events = MAX_ANCHORED_NODES;
        budget.max_recorded_anchor_bytes = MAX_BYTES;
        budget.max_documents = MAX_DOCUMENTS;
        budget.max_anchors = MAX_ANCHORS;
        Self { bytes_left: MAX_BYTES, spec_bytes_left: MAX_BYTES, budget_left: budget }
    }

    /// The path `-` is standard input.
    pub fn read(&mut self, path: &Path) -> Result<Objects, String> {
        let text = self.read_text(path)?;
        let text = separate_json(&text)?;
        check_each_document(&text)?;
        let objects = self.parse(&text)?;
        self.spec_bytes_left = (self.spec_bytes_left.checked_sub(objects.spec_bytes))
            .ok_or_else(|| over_the_limit(format!("{} MiB of specs, as JSON", MAX_BYTES >> 20)))?;
        Ok(objects)
    }

    fn read_text(&mut self, path: &Path) -> Result<String, String> {
        let bytes = open(path)
            .and_then(|file| read_as_utf8(file, self.bytes_left + 1))
            .map_err(|error| error.to_string())?;
        self.bytes_left = (self.bytes_left.checked_sub(bytes.len()))
            .ok_or_else(|| over_the_limit(format!("{} MiB", MAX_BYTES >> 20)))?;
        String::from_utf8(bytes).map_err(|error| format!("{}: save the file as UTF-8", error.utf8_error()))
    }

    fn parse(&mut self, text: &str) -> Result<Objects, String> {
        let options = serde_saphyr::options! {
            // The lines around an error may be those of a Secret.
            with_snippet: false,
            emit_comments: false,
            // These two are as in kubectl. To the parser, a commit such as 12e4567 is an infinite number.
            duplicate_keys: DuplicateKeyPolicy::LastWins,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            budget: Some(self.budget_left.clone()),
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_NODES },
        };
        let report = Rc::new(RefCell::new(BudgetReport::default()));
        let receiver = report.clone();
        let options = options.with_budget_report(move |report| *receiver.borrow_mut() = report);
        let parsed = serde_saphyr::from_str_multiple_with_options::<Value, Objects>(text, options);
        let objects = parsed.map_err(|error| explain(&error))?;

        let (used, left) = (report.take(), &mut self.budget_left);
        for (left, used) in [
            (&mut left.max_nodes, used.nodes),
            (&mut left.max_total_scalar_bytes, used.total_scalar_bytes),
            (&mut left.max_recorded_anchor_events, used.recorded_anchor_events),
            (&mut left.max_recorded_anchor_bytes, used.recorded_anchor_bytes),
            (&mut left.max_documents, used.documents),
            (&mut left.max_anchors, used.anchors),
        ] {
            *left = left.saturating_sub(used);
        }
        Ok(objects)
    }
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// Puts `---` between JSON documents that follow one another, as `kubectl create -o json` prints them.
fn separate_json(text: &str) -> Result<Cow<'_, str>, String> {
    let stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let mut documents = Vec::new();
    for document in stream.take(MAX_DOCUMENTS + 1) {
        match document {
            Ok(document) if document.get().starts_with('{') => documents.push(document.get()),
            Err(error) if documents.len() > 1 => return Err(error.to_string()),
            _ => return Ok(text.into()),
        }
    }
    Ok(if documents.len() > 1 { documents.join("\n---\n").into() } else { text.into() })
}

/// Lifts the library's limits on what the number of nodes bounds already.
fn budget_of(max_nodes: usize) -> Budget {
    let mut budget = Budget::default();
    budget.max_nodes = max_nodes;
    (budget.max_events, budget.max_aliases, budget.max_merge_keys) = (usize::MAX, usize::MAX, usize::MAX);
    budget.enforce_alias_anchor_ratio = false;
    budget
}

/// A pass of its own, since the library applies a budget either to each document or to the whole text.
/// This one builds no tree and expands no alias.
fn check_each_document(text: &str) -> Result<(), String> {
    let report = check_yaml_budget(text, budget_of(MAX_DOCUMENT_NODES), EnforcingPolicy::PerDocument);
    match report.map_err(|error| error.to_string())?.breached {
        None => Ok(()),
        Some(BudgetBreach::Nodes { .. }) => Err(format!(
            "a document is over the limit of {MAX_DOCUMENT_NODES} YAML nodes: split it, or leave it out"
        )),
        Some(breach) => Err(explain_breach(&breach)),
    }
}

fn explain(error: &serde_saphyr::Error) -> String {
    use serde_saphyr::Error;
    match error {
        Error::Budget { breach, .. } => explain_breach(breach),
        Error::AliasReplayLimitExceeded { location, .. } => format!(
            "line {}: aliases add more than the limit of {MAX_ALIASED_NODES} YAML nodes to a document",
            location.line()
        ),
        Error::AliasError { error, .. } => explain(error),
        other => other.to_string(),
    }
}

fn explain_breach(breach: &BudgetBreach) -> String {
    over_the_limit(match breach {
        BudgetBreach::Nodes { .. } => format!("{MAX_NODES} YAML nodes, with aliases expanded"),
        BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
            format!("{} MiB, with aliases expanded", MAX_BYTES >> 20)
        }
        BudgetBreach::RecordedAnchorEvents { .. } => format!("{MAX_ANCHORED_NODES} YAML nodes under anchors"),
        BudgetBreach::Documents { .. } => format!("{MAX_DOCUMENTS} documents"),
        BudgetBreach::Anchors { .. } => format!("{MAX_ANCHORS} anchors"),
        BudgetBreach::Depth { .. } => format!("{} levels of nesting", Budget::default().max_depth),
        other => format!("the YAML parser ({other:?})"),
    })
}

/// The refusal of input that is too large as a whole.
pub fn over_the_limit(limit: String) -> String {
    format!("the input is over the limit of {limit}: pass less at a time")
}
