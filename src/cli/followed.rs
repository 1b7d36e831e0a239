//! The rotations that a reader follows, as `sync` and `rbac --reader` take them.

use std::collections::BTreeSet;

use super::{selection::Scope, session};
use crate::workflows::{Error, session::Session, sync::Followed};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct FollowedArgs {
    /// The rotations with these labels, such as consumer=runner
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,

    /// The rotations of this TokenRotationSet, as NAME or NAMESPACE/NAME
    #[arg(long, value_name = "NAME", value_parser = session::parse_set_name)]
    pub set: Option<String>,

    /// With --selector, look in every namespace
    #[arg(short = 'A', long, requires = "selector")]
    all_namespaces: bool,

    /// Which target to read, as NAME or NAMESPACE/NAME, if a rotation has several. It can be repeated
    #[arg(long = "secret", value_name = "NAME", value_parser = session::parse_secret_name)]
    pub secrets: Vec<String>,
}

impl FollowedArgs {
    /// The rotations that match the selector, or without one those of `names`.
    pub fn resolve<'a>(
        &self,
        session: &Session,
        names: impl IntoIterator<Item = &'a String>,
    ) -> Result<Followed, Error> {
        let (set, selector) = (self.set.as_deref(), self.selector.as_deref());
        if let Scope { namespace, selector: Some(selector) } =
            Scope::new(session, set, selector, self.all_namespaces)?
        {
            return Ok(Followed::Matching { selector, namespace });
        }
        let keys: Result<BTreeSet<_>, _> = names.into_iter().map(|name| session.checked_key(name)).collect();
        Ok(Followed::Named(keys?.into_iter().collect()))
    }
}
