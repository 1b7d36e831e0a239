//! Reads the files of `-f`, within limits that keep a command under 256 MiB.
//!
//! A document becomes a tree, which takes up to a hundred times its size. So only one tree exists at a
//! time, and only the few fields that a command needs are kept from it.

use std::{
    cell::Cell,
    fmt,
    fs::File,
    io::{self, Read},
    path::Path,
    rc::Rc,
};

use bytes::BufMut;
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::{Budget, DuplicateKeyPolicy, MergeKeyPolicy, NonFiniteFloatPolicy, budget::BudgetBreach};

use crate::{
    api::{
        annotation,
        names::{SET_KIND, SOURCE_KIND},
    },
    json,
    text::read_as_utf8,
};

/// The size of all files together, as UTF-8. The same limit holds for their keys and values with
/// aliases expanded, and for what is kept of them.
const MAX_BYTES: usize = 16 << 20;
/// The nodes (keys, values, lists and maps) of all files together, with aliases expanded. Manifests of
/// [`MAX_BYTES`] have about 1,500,000.
const MAX_NODES: usize = 2_000_000;
/// The nodes of one document, with aliases expanded. A node takes up to 500 bytes in the tree, and a
/// `List` is one document.
const MAX_DOCUMENT_NODES: usize = 250_000;

/// What is kept of an object of one of our kinds.
pub struct DeclaredObject {
    pub api_version: String,
    pub metadata: Metadata,
    /// As JSON, which is far smaller than its tree.
    pub spec: Vec<u8>,
    /// As JSON too. Empty, but for a RemoteCluster.
    pub labels: Vec<u8>,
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

impl Metadata {
    fn len(&self) -> usize {
        self.namespace.as_ref().map_or(0, String::len) + self.name.len()
    }
}

/// The objects of one file that matter, in their order.
#[derive(Default)]
pub struct Objects {
    pub rotations: Vec<DeclaredObject>,
    pub sets: Vec<DeclaredObject>,
    pub sources: Vec<DeclaredObject>,
    pub clusters: Vec<DeclaredObject>,
    pub accounts: Vec<DeclaredAccount>,
    /// The memory that these take, with those of earlier files.
    kept_bytes: usize,
}

impl Objects {
    fn keep(&mut self, object: &Value) {
        let text = |value: &Value| json::text(value).to_owned();
        let metadata = || Metadata {
            // To kubectl, an empty namespace is no namespace. Charts often render one.
            namespace: Some(&object["metadata"]["namespace"])
                .filter(|&value| !value.is_null() && value != "")
                .map(text),
            name: text(&object["metadata"]["name"]),
        };
        match object["kind"].as_str() {
            Some(kind @ ("TokenRotation" | "RemoteCluster" | SET_KIND | SOURCE_KIND)) => {
                let (api_version, spec) = (text(&object["apiVersion"]), self.encode(&object["spec"]));
                let labels = match kind {
                    "RemoteCluster" => self.encode(&object["metadata"]["labels"]),
                    _ => Vec::new(),
                };
                let kept = DeclaredObject { api_version, metadata: metadata(), spec, labels };
                self.kept_bytes += size_of_val(&kept) + kept.api_version.len() + kept.metadata.len();
                match kind {
                    "RemoteCluster" => self.clusters.push(kept),
                    SET_KIND => self.sets.push(kept),
                    SOURCE_KIND => self.sources.push(kept),
                    _ => self.rotations.push(kept),
                }
            }
            Some("ServiceAccount") => {
                let consent = text(&object["metadata"]["annotations"][annotation::ROTATIONS]);
                let account = DeclaredAccount { metadata: metadata(), consent };
                self.kept_bytes += size_of_val(&account) + account.consent.len() + account.metadata.len();
                self.accounts.push(account);
            }
            _ => json::items(&object["items"]).for_each(|item| self.keep(item)),
        }
    }

    /// JSON takes six bytes for a control character. Writing stops one byte past the limit, and
    /// [`Reader::read`] then refuses the file.
    fn encode(&mut self, spec: &Value) -> Vec<u8> {
        let mut json = Vec::new();
        _ = serde_json::to_writer(
            (&mut json).limit((MAX_BYTES + 1).saturating_sub(self.kept_bytes)).writer(),
            spec,
        );
        self.kept_bytes += json.len();
        json
    }
}

/// Reads one file after another, and counts what all of them together use of the limits.
#[derive(Default)]
pub struct Reader {
    bytes: usize,
    expanded_bytes: usize,
    kept_bytes: usize,
    nodes: usize,
}

impl Reader {
    /// The path `-` is standard input.
    pub fn read(&mut self, path: &Path) -> Result<Objects, String> {
        let text = self.read_text(path)?;
        let mut objects = Objects { kept_bytes: self.kept_bytes, ..Objects::default() };
        let mut start = 0;
        while start < text.len() {
            let document = first_document(&text[start..]);
            let parsed = parse(document).map_err(|error| {
                // The parser counts lines from the start of its text, and a person from that of the file.
                let in_place = "\n".repeat(text[..start].matches('\n').count()) + document;
                explain(&parse(&in_place).err().unwrap_or(error))
            })?;
            parsed.trees.iter().for_each(|Tree(tree)| objects.keep(tree));
            self.nodes += parsed.nodes.max(1);
            self.expanded_bytes += parsed.bytes;
            self.kept_bytes = objects.kept_bytes;
            self.check_limits()?;
            start += document.len();
        }
        Ok(objects)
    }

    fn read_text(&mut self, path: &Path) -> Result<String, String> {
        let bytes = open(path)
            .and_then(|file| read_as_utf8(file, MAX_BYTES.saturating_sub(self.bytes) + 1))
            .map_err(|error| error.to_string())?;
        self.bytes += bytes.len();
        self.check_limits()?;
        String::from_utf8(bytes).map_err(|error| format!("{}: save the file as UTF-8", error.utf8_error()))
    }

    fn check_limits(&self) -> Result<(), String> {
        let mebibytes = MAX_BYTES >> 20;
        Err(over_the_limit(match () {
            () if self.bytes > MAX_BYTES => format!("{mebibytes} MiB"),
            () if self.expanded_bytes > MAX_BYTES => expanded_size_limit(),
            () if self.kept_bytes > MAX_BYTES => {
                format!("{mebibytes} MiB of TokenRotations and ServiceAccounts")
            }
            () if self.nodes > MAX_NODES => format!("{MAX_NODES} YAML nodes, with aliases expanded"),
            () => return Ok(()),
        }))
    }
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// Splits as kubectl does: before a line with `---`, or between JSON objects that follow one another.
/// With a parser for each document, its anchors end with it, and need no limit for the whole file.
fn first_document(text: &str) -> &str {
    let mut json = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let is_object = |text: &str| text.trim_start().starts_with('{');
    if is_object(text) && matches!(json.next(), Some(Ok(_))) && is_object(&text[json.byte_offset()..]) {
        return &text[..json.byte_offset()];
    }
    let starts_a_document = |&line_break: &usize| {
        let (before, after) = (&text[..line_break], &text[line_break + "\n---".len()..]);
        // A directive, such as `%YAML 1.2`, belongs to the document after it.
        let follows_a_directive = before.rsplit('\n').next().is_some_and(|line| line.starts_with('%'));
        after.starts_with([' ', '\t', '\r', '\n']) && !follows_a_directive
    };
    let end = text.match_indices("\n---").map(|(line_break, _)| line_break).find(starts_a_document);
    end.map_or(text, |line_break| &text[..=line_break])
}

/// A document, and its size with aliases expanded.
struct Parsed {
    /// None for an empty document.
    trees: Vec<Tree>,
    nodes: usize,
    bytes: usize,
}

fn parse(document: &str) -> Result<Parsed, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        // The lines around an error may be those of a Secret.
        with_snippet: false,
        emit_comments: false,
        // `Tree` sees to these two.
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        merge_keys: MergeKeyPolicy::AsOrdinary,
        // As in kubectl. To the parser, a commit such as 12e4567 is an infinite number.
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_nodes: MAX_DOCUMENT_NODES,
            max_total_scalar_bytes: MAX_BYTES,
            // Each anchor holds a copy of what is under it.
            max_recorded_anchor_events: MAX_DOCUMENT_NODES,
            max_recorded_anchor_bytes: MAX_BYTES,
            // The number of nodes bounds these already.
            max_events: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
    };
    let size = Rc::new(Cell::new((0, 0)));
    let receiver = size.clone();
    let options = options.with_budget_report(move |used| receiver.set((used.nodes, used.total_scalar_bytes)));
    let trees = serde_saphyr::from_multiple_with_options(document, options)?;
    let (nodes, bytes) = size.get();
    Ok(Parsed { trees, nodes, bytes })
}

/// A value in which the last of two equal keys wins, and `<<` is merged. The parser can do both, but it then
/// copies a map once for each level of nesting, which no limit on the nodes would bound.
struct Tree(Value);

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TreeVisitor).map(Self)
    }
}

struct TreeVisitor;

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_string<E>(self, value: String) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(Tree(item)) = items.next_element()? {
            list.push(item);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some((key, Tree(value))) = entries.next_entry::<String, _>()? {
            let sources = match value {
                Value::Object(_) if key == "<<" => vec![value],
                Value::Array(sources) if key == "<<" && sources.iter().all(Value::is_object) => sources,
                _ => {
                    map.insert(key, value);
                    continue;
                }
            };
            for source in sources {
                let Value::Object(fields) = source else { continue };
                fields.into_iter().for_each(|(key, value)| _ = map.entry(key).or_insert(value));
            }
        }
        Ok(map.into())
    }
}

fn explain(error: &serde_saphyr::Error) -> String {
    use serde_saphyr::Error;
    match error {
        Error::Budget { breach, location, .. } => match breach {
            BudgetBreach::Nodes { .. } | BudgetBreach::RecordedAnchorEvents { .. } => format!(
                "line {}: a document is over the limit of {MAX_DOCUMENT_NODES} YAML nodes, with aliases expanded: \
                 split it, or leave it out",
                location.line()
            ),
            BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
                over_the_limit(expanded_size_limit())
            }
            BudgetBreach::Depth { .. } => {
                over_the_limit(format!("{} levels of nesting", Budget::default().max_depth))
            }
            other => over_the_limit(format!("the YAML parser ({other:?})")),
        },
        Error::AliasError { error, .. } => explain(error),
        other => other.to_string(),
    }
}

fn expanded_size_limit() -> String {
    format!("{} MiB, with aliases expanded", MAX_BYTES >> 20)
}

/// The refusal of input that is too large as a whole.
pub fn over_the_limit(limit: String) -> String {
    format!("the input is over the limit of {limit}: pass less at a time")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_maps_own_keys_beat_merged_ones_and_an_earlier_merge_beats_a_later_one() {
        for (yaml, expected) in [
            ("{a: 1, <<: {a: 2, b: 2, c: 2}, b: 3}", json!({"a": 1, "b": 3, "c": 2})),
            ("{<<: [{a: 1}, {a: 2, <<: {b: 2}}], <<: {c: 3}}", json!({"a": 1, "b": 2, "c": 3})),
            ("{a: &x {k: 1}, b: {<<: *x}}", json!({"a": {"k": 1}, "b": {"k": 1}})),
            (
                "{a: 1, a: [-1, 0.5, true, ~], 80: x, '<<': y1}",
                json!({"a": [-1, 0.5, true, null], "80": "x", "<<": "y1"}),
            ),
        ] {
            assert_eq!(parse(yaml).unwrap().trees[0].0, expected, "{yaml}");
        }
    }
}
