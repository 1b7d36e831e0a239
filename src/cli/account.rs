//! The value of `--service-account`.

use crate::api::{
    names::{self, ObjectKey},
    rules,
};

#[derive(Clone, Debug, PartialEq)]
pub struct AccountName {
    namespace: Option<String>,
    name: String,
}

impl AccountName {
    /// Reads `[NAMESPACE/]NAME`, `serviceaccount/NAME` as kubectl prints it, or the account's user name.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = match text.trim().strip_prefix("system:serviceaccount:") {
            Some(user) => user.replacen(':', "/", 1),
            None => text.trim().trim_start_matches("serviceaccount/").to_owned(),
        };
        let (namespace, name) =
            text.split_once('/').map_or((None, &*text), |(namespace, name)| (Some(namespace), name));
        let name = names::is_name(name).then(|| name.to_owned()).ok_or(rules::message::NAME)?;
        Ok(Self { namespace: namespace.map(names::parse_namespace).transpose()?, name })
    }

    pub fn key(&self, default_namespace: &str) -> ObjectKey {
        ObjectKey::new(self.namespace.as_deref().unwrap_or(default_namespace), &self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_account_is_read_as_people_and_kubectl_write_it() {
        for (text, namespace) in [
            ("manager", None),
            ("serviceaccount/manager", None),
            (" kube-system/manager ", Some("kube-system")),
            ("system:serviceaccount:kube-system:manager", Some("kube-system")),
        ] {
            assert_eq!(
                AccountName::parse(text),
                Ok(AccountName { namespace: namespace.map(str::to_owned), name: "manager".to_owned() }),
                "{text}"
            );
        }
        for text in ["", "a/b/c", "/b", "a/", "a:b", "Manager"] {
            assert!(AccountName::parse(text).is_err(), "{text}");
        }
    }
}
