//! From a symbol to the name that a user knows.

use crate::probes::TABLE;

/// Templates can demangle to megabytes.
const LONGEST_NAME: usize = 2048;
/// What compilers append to the parts and copies of a function.
const CLONE_MARKS: [&str; 8] = [
    ".cold",
    ".constprop",
    ".isra",
    ".llvm",
    ".localalias",
    ".lto_priv",
    ".part",
    ".warm",
];

pub fn readable(symbol: &str) -> String {
    let clone = CLONE_MARKS.iter().filter_map(|it| symbol.find(it));
    let end = clone.chain(symbol.find('@')).filter(|&at| at > 0).min();
    let symbol = &symbol[..end.unwrap_or(symbol.len())];
    if let Some(function) = TABLE.iter().find(|it| it.symbols.contains(&symbol)) {
        return function.name.to_owned();
    }
    let mut name = Bounded(String::new());
    if symbol.starts_with("PMPI_") || symbol.starts_with("PMPIX_") {
        name.push(&symbol[1..]);
    } else if !demangle(symbol, &mut name) {
        name.0.clear();
        name.push(symbol);
    }
    name.0
}

fn demangle(symbol: &str, into: &mut Bounded) -> bool {
    use std::fmt::Write;
    // Rust's older scheme is valid C++ mangling too, and ends with a hash.
    let hash = symbol.len().checked_sub(20).and_then(|at| symbol.get(at..));
    let is_rust = symbol.starts_with("_R") || hash.is_some_and(|it| it.starts_with("17h"));
    let written = match rustc_demangle::try_demangle(symbol) {
        Ok(name) if is_rust => write!(into, "{name:#}"),
        _ if symbol.starts_with("_Z") => match cpp_demangle::Symbol::new(symbol) {
            Ok(name) => name.structured_demangle(into, &Default::default()),
            Err(_) => return false,
        },
        _ => return false,
    };
    written.is_ok() || into.is_full()
}

/// Refuses more once it is full, which stops the demangler.
struct Bounded(String);

impl Bounded {
    fn is_full(&self) -> bool {
        self.0.len() > LONGEST_NAME
    }

    fn push(&mut self, text: &str) {
        if !self.is_full() {
            let fits = text.floor_char_boundary(LONGEST_NAME - self.0.len());
            self.0.push_str(&text[..fits]);
            if fits < text.len() {
                self.0.push_str(" ...");
            }
        }
    }
}

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.push(text);
        if self.is_full() {
            return Err(std::fmt::Error);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_read_as_their_source_names() {
        for (symbol, expected) in [
            ("spin.constprop.0.isra.0", "spin"),
            (
                "_ZN2at6native4reluERKNS_6TensorE.cold",
                "at::native::relu(at::Tensor const&)",
            ),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
            ("PMPI_Send_c", "MPI_Send"),
            ("PMPI_Waitall", "MPI_Waitall"),
            ("main._omp_fn.0", "main._omp_fn.0"),
            ("i", "i"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(readable(symbol), expected);
        }
    }

    #[test]
    fn a_huge_name_is_cut() {
        let name = readable(&"é".repeat(LONGEST_NAME));
        assert!(name.ends_with("é ...") && name.len() == LONGEST_NAME + 4);
    }
}
