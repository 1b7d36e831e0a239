//! Results go to standard output, and everything else to standard error. Only [`Styled`] text can be
//! printed. anstream removes its styles where there is no terminal, and [`wrap`] fits it to one.

mod encoding;
mod marks;
mod spinner;
mod stdio;
mod styled;
mod table;
mod terminal;
mod wrap;

pub use self::{
    encoding::{Encoding, Lazy, List, Output},
    marks::error_label,
    spinner::Spinner,
    stdio::{note, print, print_document, print_stream, prompt, warn},
    styled::{BAD, BOLD, DIM, GOOD, Styled, WARN, cell, header},
    terminal::Terminal,
};
pub use crate::{
    text::{count, some_of},
    time::relative,
    workflows::Grade,
};
