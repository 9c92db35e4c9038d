//! Makes a seed for the `rawdata` target: `cargo run -p stallscope-fuzz --example unframe < RECORDING > SEED`.

use std::error::Error;
use std::io::{self, Read, Write};

fn main() -> Result<(), Box<dyn Error>> {
    let mut file = Vec::new();
    io::stdin().read_to_end(&mut file)?;
    let bare = stallscope_fuzz::unframe(&file).ok_or("give a whole recording with no chunk over 64 KiB")?;
    Ok(io::stdout().write_all(&bare)?)
}
