//! What `disable` and `retire` say before they change anything.

use crate::{
    cli::output::{self, Grade, Styled},
    workflows::legacy::concerns::Item,
};

/// To standard error, since it is not the result.
pub fn show(items: &[Item]) {
    let lines = items.iter().map(|item @ Item { key, state, .. }| {
        let concerns: Styled = item.warnings().map(|concern| Grade::Warning.line(concern)).collect();
        Styled::line(format!("Secret {key}: {state}")) + concerns.indented()
    });
    output::prompt(lines.collect::<Styled>());
}
