//! A log that was exported as CSV, with a record in a cell or its fields in the columns.

use std::{io::Read, sync::LazyLock};

use csv::{ByteRecord, ReaderBuilder, Terminator};
use regex::bytes::Regex;
use serde_json::Value;

use super::{
    Flaw, Log, MAX_VALUE_BYTES,
    search::{Place, Search},
};

/// The start of an object, and the second quote that it has in a cell.
static FIRST_OBJECT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?-u)\{\s*"("\w)?"#).expect("the tests use it"));

/// An input is CSV if its first object has doubled quotes. The delimiter stands before that object's cell.
pub fn delimiter(start: &[u8]) -> Option<u8> {
    let object = FIRST_OBJECT.captures(start).filter(|found| found.get(1).is_some())?.get(0)?;
    let before = &start[..object.start()];
    let opens_cell = |pair: &&[u8]| matches!(pair, [b',' | b';' | b'\t', b'"']);
    Some(before.windows(2).rfind(opens_cell).map_or(b',', |pair| pair[0]))
}

/// Returns the number of the last line.
pub fn read<L: Log>(input: impl Read, delimiter: u8, search: &mut Search<'_, L>) -> u64 {
    // With its default terminator, the library numbers the rows of a Windows file one too low.
    let mut rows = ReaderBuilder::new()
        .delimiter(delimiter)
        .terminator(Terminator::Any(b'\n'))
        .has_headers(false)
        .flexible(true)
        .from_reader(input.take(MAX_VALUE_BYTES as u64));
    let (mut row, mut columns, mut line) = (ByteRecord::new(), None::<Vec<String>>, 1);
    // The input keeps its own error, and a flexible reader of bytes has no other.
    while let Ok(true) = rows.read_byte_record(&mut row) {
        line = row.position().map_or(line, csv::Position::line);
        if rows.get_ref().limit() == 0 {
            search.lose(line, Flaw::Interrupted(format!("a row has over {} MiB", MAX_VALUE_BYTES >> 20)));
            break;
        }
        rows.get_mut().set_limit(MAX_VALUE_BYTES as u64);

        let cells: Vec<String> =
            row.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect();
        let value: Value = match (&columns, column_names::<L>(&cells)) {
            _ if cells.iter().all(String::is_empty) => continue,
            (_, Some(names)) => {
                columns = Some(names);
                continue;
            }
            (Some(names), _) if cells.len() < names.len() => {
                search.lose(line, Flaw::Damaged);
                continue;
            }
            (Some(names), _) => names.iter().cloned().zip(cells).collect(),
            (None, _) => cells.into_iter().collect(),
        };
        // A cell that was cut before the log's first mark would pass for someone else's.
        let is_cut = |cell: &[u8]| cell.starts_with(b"{") && !cell.trim_ascii_end().ends_with(b"}");
        // A line of JSON that `cat` has put behind the table falls into cells such as `auditID:"a"`.
        let has_a_key = |cell: &[u8]| {
            let colon = cell.iter().position(|byte| *byte == b':');
            colon.is_some_and(|at| L::is_mentioned_in(&[&b"\""[..], &cell[..at], &b"\":"[..]].concat()))
        };
        let before = search.accounted;
        search.item(&value.to_string(), Place { line, depth: 0, is_quoted: true });
        if search.accounted == before
            && (row.iter().next_back().is_some_and(is_cut) || row.iter().any(has_a_key))
        {
            search.lose(line, Flaw::Damaged);
        }
    }
    line
}

/// The cells as keys, if the row is a header that names a record's fields. Azure's portal adds the zone to a name.
fn column_names<L: Log>(cells: &[String]) -> Option<Vec<String>> {
    let is_field = |cell: &String| {
        cell.chars().all(char::is_alphanumeric) && L::is_mentioned_in(format!("\"{cell}\":").as_bytes())
    };
    let name = |cell: &String| cell.strip_suffix(" [UTC]").unwrap_or(cell).to_owned();
    // A client can choose a field's name as its user agent, but its row has JSON too.
    let is_header = cells.iter().any(is_field) && !cells.iter().any(|cell| cell.contains('{'));
    is_header.then(|| cells.iter().map(name).collect())
}
