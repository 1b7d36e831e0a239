//! A kubeconfig with a context for each rotation.
//!
//! Each context names its rotation in an extension, which `kubectl config use-context` keeps when it
//! rewrites the file. That is also how a file of ours is told from someone's own.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

use crate::{
    api::{annotation, names::ObjectKey},
    delivery::{
        Server,
        formats::{ClusterSettings, Route},
    },
    token::Token,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kubeconfig {
    /// By rotation, each with the name of its context.
    entries: BTreeMap<ObjectKey, (String, Entry)>,
    current: Option<String>,
}

/// What one context holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    cluster: ClusterSettings,
    token: Token,
    namespace: String,
}

impl Entry {
    pub fn new(token: &Token, server: &Server, route: &Route) -> Self {
        let namespace = token.claims().kubernetes.namespace.clone();
        Self { cluster: ClusterSettings::new(server, route), token: token.clone(), namespace }
    }
}

impl Kubeconfig {
    /// Nothing if the text has a context, a cluster or a user that we did not write.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let Document { clusters, contexts, users, current_context, .. } =
            serde_saphyr::from_slice(text).ok()?;
        let mut entries = BTreeMap::new();
        for NamedContext { name, context } in contexts {
            let ours = context.extensions.into_iter().find(|it| it.name == annotation::ROTATION)?;
            let cluster = clusters.iter().find(|it| it.name == context.cluster)?.cluster.clone();
            let token = users.iter().find(|it| it.name == context.user)?.user.token.clone();
            if entries
                .insert(ours.extension, (name, Entry { cluster, token, namespace: context.namespace }))
                .is_some()
            {
                return None;
            }
        }
        let is_all_ours = !entries.is_empty() && [clusters.len(), users.len()] == [entries.len(); 2];
        is_all_ours.then(|| Self { entries, current: current_context.filter(|name| !name.is_empty()) })
    }

    /// Returns whether the rotation's context has changed. A context is named after its cluster, or after a
    /// local rotation. It keeps its name, so that a script's `--context` never comes to mean another.
    pub fn set(&mut self, rotation: &ObjectKey, cluster: Option<&str>, entry: Entry) -> bool {
        if let Some((_, held)) = self.entries.get_mut(rotation) {
            // The user may have chosen another, with `kubectl config set-context`.
            let entry = Entry { namespace: held.namespace.clone(), ..entry };
            return std::mem::replace(held, entry) != *held;
        }
        let short = cluster.unwrap_or(&rotation.name);
        let is_taken = self.entries.values().any(|(name, _)| name == short);
        let name = if is_taken { rotation.to_string() } else { short.to_owned() };
        self.entries.insert(rotation.clone(), (name, entry));
        true
    }

    /// Removes the contexts of other rotations, and returns those rotations.
    pub fn keep_only(&mut self, selected: &[ObjectKey]) -> Vec<ObjectKey> {
        let removed = self.entries.extract_if(.., |rotation, _| !selected.contains(rotation));
        let removed = removed.map(|(rotation, _)| rotation).collect();
        self.current.take_if(|current| self.entries.values().all(|(name, _)| name != current));
        removed
    }

    pub fn make_current(&mut self, rotation: &ObjectKey) {
        self.current = self.entries.get(rotation).map(|(name, _)| name.clone());
    }

    /// As JSON, in which no YAML dialect reads a name such as `no` as anything but text.
    pub fn render(&self) -> serde_json::Result<String> {
        let mut document = Document {
            api_version: "v1".to_owned(),
            kind: "Config".to_owned(),
            current_context: self.current.clone(),
            contexts: Vec::new(),
            clusters: Vec::new(),
            users: Vec::new(),
        };
        for (rotation, (name, Entry { cluster, token, namespace })) in &self.entries {
            let context = Context {
                cluster: name.clone(),
                user: name.clone(),
                namespace: namespace.clone(),
                extensions: vec![Extension {
                    name: annotation::ROTATION.into(),
                    extension: rotation.clone(),
                }],
            };
            document.contexts.push(NamedContext { name: name.clone(), context });
            document.clusters.push(NamedCluster { name: name.clone(), cluster: cluster.clone() });
            document.users.push(NamedUser { name: name.clone(), user: User { token: token.clone() } });
        }
        Ok(serde_json::to_string_pretty(&document)? + "\n")
    }
}

#[derive(Deserialize, Serialize)]
struct Document {
    #[serde(rename = "apiVersion")]
    api_version: String,
    kind: String,
    #[serde(rename = "current-context", skip_serializing_if = "Option::is_none")]
    current_context: Option<String>,
    contexts: Vec<NamedContext>,
    clusters: Vec<NamedCluster>,
    users: Vec<NamedUser>,
}

#[derive(Deserialize, Serialize)]
struct NamedContext {
    name: String,
    context: Context,
}

#[derive(Deserialize, Serialize)]
struct Context {
    cluster: String,
    user: String,
    #[serde(default)]
    namespace: String,
    extensions: Vec<Extension>,
}

#[derive(Deserialize, Serialize)]
struct Extension {
    name: String,
    extension: ObjectKey,
}

#[derive(Deserialize, Serialize)]
struct NamedCluster {
    name: String,
    cluster: ClusterSettings,
}

#[derive(Deserialize, Serialize)]
struct NamedUser {
    name: String,
    user: User,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct User {
    #[serde(serialize_with = "exposed")]
    token: Token,
}

pub(super) fn exposed<S: Serializer>(token: &Token, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(token.expose())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn entry(url: &str) -> Entry {
        let server = Server { url: url.into(), ca: Some("PEM".into()), tls_name: None };
        Entry::new(&Token::with_claims(&json!({"sub": "s"})), &server, &Route::default())
    }

    fn document(config: &Kubeconfig) -> Value {
        config.render().unwrap().parse().unwrap()
    }

    #[test]
    fn a_context_keeps_its_name_and_no_other_becomes_current_when_it_goes() {
        let [first, second, local] = ["b", "a", "no"].map(|name| ObjectKey::new("ci", name));
        let names =
            |config: &Kubeconfig| -> Vec<_> { config.entries.values().map(|it| it.0.clone()).collect() };
        let mut config = Kubeconfig::default();
        for (rotation, cluster) in [(&first, Some("prod")), (&second, Some("prod")), (&local, None)] {
            assert!(config.set(rotation, cluster, entry("https://a")));
            assert!(!config.set(rotation, cluster, entry("https://a")));
        }
        config.make_current(&first);
        assert_eq!(names(&config), ["ci/a", "prod", "no"]);

        assert_eq!(config.keep_only(std::slice::from_ref(&second)), [first, local]);
        assert!(config.set(&second, Some("prod"), entry("https://b")));
        assert_eq!((names(&config), config.current), (vec!["ci/a".to_owned()], None));
    }

    #[test]
    fn a_file_is_ours_in_json_or_yaml_until_someone_adds_to_it() {
        let (mut config, rotation) = (Kubeconfig::default(), ObjectKey::new("no", "1e3"));
        config.set(&rotation, None, entry("https://a\"\nusers: [{user: {exec: {command: evil}}}]"));
        config.make_current(&rotation);
        for text in [config.render().unwrap(), serde_saphyr::to_string(&document(&config)).unwrap()] {
            assert_eq!(Kubeconfig::parse(text.as_bytes()).as_ref(), Some(&config));
        }
        for list in ["contexts", "clusters", "users"] {
            let mut grown = document(&config);
            let mut added = grown[list][0].clone();
            added["name"] = json!("mine");
            grown[list].as_array_mut().unwrap().push(added);
            assert_eq!(Kubeconfig::parse(grown.to_string().as_bytes()), None, "{list}");
        }
        for (list, kind) in [("clusters", "cluster"), ("users", "user")] {
            let mut edited = document(&config);
            edited[list][0][kind]["mine"] = json!(true);
            assert_eq!(Kubeconfig::parse(edited.to_string().as_bytes()), None, "{list}");
        }
        let mut moved = document(&config);
        moved["contexts"][0]["context"]["namespace"] = json!("apps");
        let mut moved = Kubeconfig::parse(moved.to_string().as_bytes()).unwrap();
        moved.set(&rotation, None, entry("https://b"));
        assert_eq!(document(&moved)["contexts"][0]["context"]["namespace"], "apps");

        let mut unmarked = document(&config);
        unmarked["contexts"][0]["context"]["extensions"] = json!([]);
        assert_eq!(Kubeconfig::parse(unmarked.to_string().as_bytes()), None);
    }
}
