//! Fits a table to a terminal. The columns that would run over its edge go under each row, so no cell is cut.

use super::{
    styled::{Styled, cell},
    wrap,
};

/// Room for the indent of a table that is part of a report.
const MARGIN: usize = 2;

impl Styled {
    /// Lines whose cells are aligned in columns. A table with a header takes another form if the
    /// terminal is too narrow for it.
    pub fn table(rows: impl IntoIterator<Item = Vec<Self>>) -> Self {
        // A snapshot must not depend on the terminal that the tests run in.
        fit(rows.into_iter().collect(), wrap::width(std::io::stdout()).filter(|_| !cfg!(test)))
    }
}

fn fit(rows: Vec<Vec<Styled>>, width: Option<usize>) -> Styled {
    let titles = rows.first().filter(|titles| titles.iter().all(Styled::is_title));
    let (Some(width), Some(titles)) = (width, titles) else { return Styled::columns(rows) };
    let first_columns =
        |count| Styled::columns(rows.iter().map(|row| row.iter().take(count).cloned().collect()));
    let kept = (1..=titles.len()).rfind(|&count| first_columns(count).width() + MARGIN <= width).unwrap_or(1);

    let with_the_rest = |(line, row): (Styled, &Vec<Styled>)| {
        let rest = titles.iter().zip(row).skip(kept);
        let rest = rest.filter(|(title, value)| value != title && **value != cell(None::<&str>));
        line + Styled::columns(rest.map(|(title, value)| vec![title.clone(), value.clone()])).indented()
    };
    first_columns(kept).lines().zip(&rows).map(with_the_rest).collect()
}

#[cfg(test)]
mod tests {
    use super::{super::styled::header, *};

    #[test]
    fn columns_that_do_not_fit_go_under_their_row() {
        let shown = |width| {
            let rows =
                [["ci/a", "1", "Revoked"], ["ci/b", "2", "-"]].map(|row| row.map(Styled::from).to_vec());
            let table = fit([header(["NAME", "REV", "OUTCOME"])].into_iter().chain(rows).collect(), width);
            anstream::adapter::strip_str(&table.to_string()).to_string()
        };
        assert_eq!(shown(None), "NAME  REV  OUTCOME\nci/a  1    Revoked\nci/b  2    -\n");
        assert_eq!(shown(Some(20)), shown(None));
        assert_eq!(shown(Some(19)), "NAME  REV\nci/a  1\n  OUTCOME  Revoked\nci/b  2\n");
    }
}
