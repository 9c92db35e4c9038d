//! Demangles each line of its input, and prints the name, a tab and the parameters.

use std::io::{self, BufWriter, Write};

fn main() -> io::Result<()> {
    let mut output = BufWriter::new(io::stdout().lock());
    for line in io::stdin().lines() {
        let demangled = stallscope_demangle::demangle(&line?);
        writeln!(output, "{}\t{}", demangled.name, demangled.parameters)?;
    }
    output.flush()
}
