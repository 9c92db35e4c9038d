//! What works on a machine.

use std::io;

use stallscope_types::Check;

use super::{DIM, GOOD, Page, WARNING};

impl Page<'_> {
    /// `doctor`
    pub fn doctor(&mut self, checks: &[Check]) -> io::Result<()> {
        let width = checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
        for check in checks {
            let (verdict, style) = if check.works { ("yes", GOOD) } else { ("no ", WARNING) };
            self.paragraph(&format!("{verdict}  {:width$}  ", check.name), style, &check.detail)?;
            if let Some(fix) = &check.fix {
                self.paragraph(&format!("     {:width$}  To enable: ", ""), DIM, fix)?;
            }
        }
        Ok(())
    }
}
