//! `tokenrotor status`

mod detail;
mod overview;
mod timeline;

use crate::{
    cli::{
        output::{self, List, Output, Styled},
        remote::RemoteAccess,
        selection::Selection,
        session::Globals,
    },
    workflows::{Error, session::Listed, status::LiveCheck},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    access: RemoteAccess,

    #[command(flatten)]
    output: Output,
}

pub async fn run(globals: &Globals, Args { selection, access, output }: Args) -> Result<(), Error> {
    let session = globals.connect().await?;
    let listed = selection.fetch(&session).await?;
    let now = session.cluster.now();
    if let (Some(_), [Listed { rotation, object }]) = (&selection.name, listed.as_slice()) {
        // The status can be read without any right on the remote cluster, or to its RemoteCluster.
        let (rotation, issuer) = &match !rotation.is_remote() || access.is_given() {
            true => access.resolve(globals, &session.cluster, rotation).await?,
            false => (rotation.clone(), None),
        };
        let seen = LiveCheck::gather(&session.cluster, issuer.as_ref(), rotation, now).await;
        // The object is printed as it is stored, so what speaks against it goes to standard error.
        if output.encoding.is_some() {
            seen.problems().for_each(|(_, problem)| output::warn(problem));
        }
        return output.print(object, || detail::render(rotation, &seen, now));
    }
    let items: Vec<_> = listed.iter().map(|listed| &listed.object).collect();
    output.print(&List::of(&items), || {
        if listed.is_empty() {
            output::note(selection.nothing_found(&session));
            return Styled::default();
        }
        overview::render(
            &Vec::from_iter(listed.iter().map(|listed| &listed.rotation)),
            selection.all_namespaces,
            now,
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::samples::{now, rotation};

    #[test]
    fn the_list_has_a_row_for_each_rotation_and_then_their_problems() {
        let (healthy, mut unseen) = (rotation("deployer"), rotation("runner"));
        unseen.generation += 1;
        insta::assert_snapshot!(overview::render(&[&healthy, &unseen], true, now()).unstyled());
    }

    #[test]
    fn one_rotation_is_shown_with_its_tokens_targets_and_history() {
        insta::assert_snapshot!(
            detail::render(&rotation("deployer"), &LiveCheck::default(), now()).unstyled()
        );
    }
}
