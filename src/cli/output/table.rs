//! The forms that a table takes where its rows would run over the terminal's edge. No cell is cut.

use super::Styled;

/// Room for the indent of a table that is part of a report.
const MARGIN: usize = 2;

pub fn fit(rows: Vec<Vec<Styled>>, width: Option<usize>) -> Styled {
    let has_header = |titles: &[Styled]| titles.len() > 1 && titles.iter().all(Styled::is_title);
    let (Some(width), Some((titles, body))) =
        (width, rows.split_first().filter(|(titles, _)| has_header(titles)))
    else {
        return Styled::columns(rows);
    };
    let fitting = |table: Styled| Some(table).filter(|table| table.width() + MARGIN <= width);
    fitting(Styled::columns(rows.clone()))
        .or_else(|| fitting(under_headings(&rows)))
        .unwrap_or_else(|| as_records(titles, body))
}

/// The first column becomes a line above the rows that share it.
fn under_headings(rows: &[Vec<Styled>]) -> Styled {
    let lines = Styled::columns(rows.iter().map(|row| row.iter().skip(1).cloned().collect()));
    let mut last = None;
    let with_heading = |(row, line): (&Vec<Styled>, Styled)| {
        let heading = row.first().filter(|&heading| last.replace(heading.clone()).as_ref() != Some(heading));
        heading.cloned().map(Styled::line).unwrap_or_default() + line.indented()
    };
    rows.iter().zip(lines.lines()).map(with_heading).collect()
}

/// Each row becomes a paragraph with a line for each cell.
fn as_records(titles: &[Styled], rows: &[Vec<Styled>]) -> Styled {
    let record = |(index, row): (usize, &Vec<Styled>)| {
        let gap = if index == 0 { Styled::default() } else { Styled::line("") };
        gap + Styled::columns(titles.iter().zip(row).map(|(title, cell)| vec![title.clone(), cell.clone()]))
    };
    rows.iter().enumerate().map(record).collect()
}

#[cfg(test)]
mod tests {
    use super::{super::header, *};

    #[test]
    fn a_table_takes_the_first_form_that_fits() {
        let shown = |width| {
            let rows = [["ci/deployer", "1", "Revoked"], ["ci/deployer", "2", "Expired"]];
            let rows = rows.into_iter().map(|row| row.map(Styled::from).to_vec());
            let table =
                fit([header(["ROTATION", "REV", "OUTCOME"])].into_iter().chain(rows).collect(), width);
            anstream::adapter::strip_str(&table.to_string()).to_string()
        };
        assert_eq!(
            shown(None),
            "ROTATION     REV  OUTCOME\nci/deployer  1    Revoked\nci/deployer  2    Expired\n"
        );
        assert_eq!(shown(Some(27)), shown(None));
        assert_eq!(
            shown(Some(26)),
            "ROTATION\n  REV  OUTCOME\nci/deployer\n  1    Revoked\n  2    Expired\n"
        );
        assert_eq!(
            shown(Some(15)),
            "ROTATION  ci/deployer\nREV       1\nOUTCOME   Revoked\n\nROTATION  ci/deployer\nREV       2\nOUTCOME   Expired\n"
        );
    }
}
