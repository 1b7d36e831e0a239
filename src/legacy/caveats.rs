//! What can bring a token back or take it away again, in words.

use super::{LegacySecret, Platform, secret::INVALID_SINCE};

pub const NOT_FINAL: &str = "a retired token is dead while its tombstone, the empty Secret under its name, stands: do \
                             not delete that. Only deleting and recreating the ServiceAccount is final";

pub const HELM: &str = "while its Helm release lists the Secret, `helm uninstall` deletes the tombstone, and the next \
                        install brings the token back: take the Secret out of the chart, and upgrade the release";

pub const CLEANER: &str = "Kubernetes' cleaner disables a generated token that has long been idle again within a day, \
                           unless it is used by then or a Pod mounts it";

pub const LINKERD: &str = "Linkerd reads this token from a Secret of type mirror.linkerd.io/remote-kubeconfig on the \
                           linked cluster, and that Secret cannot be a target: keep it current with `tokenrotor sync \
                           --exec` before you disable the token";

/// For a Secret that was deleted.
pub fn no_tombstone(secret: &LegacySecret, cause: &str) -> String {
    let maker = secret.creator.as_ref().map(|it| format!(", as {} may", it.tool)).unwrap_or_default();
    format!(
        "it has no tombstone, since {cause}. The token works again if anyone makes that Secret again{maker}: mend \
         the cause and run `legacy retire` with its name, or delete and recreate the ServiceAccount"
    )
}

pub fn only_disabled(cause: &str) -> String {
    format!(
        "its Secret is still there, since {cause}. The token works again if anyone removes the label \
         {INVALID_SINCE} or replaces the Secret: mend the cause, and retire it again"
    )
}

pub fn left_to(platform: Platform) -> String {
    format!(
        "{platform} replaces this token, so it has no tombstone. It works again only if a Secret of the same name \
         is made, as from a backup or by a chart or a GitOps tool that has it"
    )
}
