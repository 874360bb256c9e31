//! Lines and tables of a text report. All text passes through here, and is made printable.

use std::io::{self, Write};

use super::printable;

/// A report being put together.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, text: impl AsRef<str>) {
        self.0.push_str(printable(text.as_ref()).trim_end());
        self.0.push('\n');
    }

    pub fn heading(&mut self, text: impl AsRef<str>) {
        self.line("");
        self.line(text);
    }

    /// An indented line.
    pub fn item(&mut self, text: impl AsRef<str>) {
        self.line(format!("  {}", text.as_ref()));
    }

    /// An indented table. The first `numbers` columns are set to the right, the others to the left.
    pub fn table<const N: usize>(
        &mut self,
        numbers: usize,
        heads: [&str; N],
        rows: Vec<[String; N]>,
    ) {
        let rows: Vec<[String; N]> = [heads.map(String::from)]
            .into_iter()
            .chain(rows)
            .map(|row| row.map(|cell| printable(&cell).into_owned()))
            .collect();
        let width = |column: usize| {
            let widest = rows.iter().map(|row| row[column].chars().count()).max();
            widest.unwrap_or(0).min(MAX_PADDING)
        };
        let widths: [usize; N] = std::array::from_fn(width);
        for row in &rows {
            let cells = row
                .iter()
                .zip(widths)
                .enumerate()
                .map(|(column, (cell, width))| {
                    if column < numbers {
                        format!("{cell:>width$}")
                    } else {
                        format!("{cell:width$}")
                    }
                });
            self.item(cells.collect::<Vec<_>>().join("  "));
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(self.0.as_bytes())
    }
}

/// A longer cell pushes the rest of its own row aside, and not that of every row.
const MAX_PADDING: usize = 40;
