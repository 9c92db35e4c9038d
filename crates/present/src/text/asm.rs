//! A function's instructions beside its source.

use std::io;

use anstyle::Style;
use stallscope_analyze::Profile;
use stallscope_analyze::asm::Listing;

use super::{BAD, BOLD, DIM, Page, counted, percent, shorten};
use crate::{Sources, printable};

/// A function with more instructions is shown only around its samples.
const SHOWN_WHOLE: usize = 60;
const CONTEXT: usize = 3;
const HOT_SHARE: f64 = 0.05;

impl Page<'_> {
    /// `report -t asm`
    pub fn asm(
        &mut self,
        profile: &Profile<'_>,
        listings: &[Listing<'_>],
        sources: &Sources,
    ) -> io::Result<()> {
        self.header(profile)?;
        listings.iter().try_for_each(|listing| self.listing(profile, listing, sources))?;
        sources.notes.iter().try_for_each(|note| self.paragraph("Note: ", DIM, note))?;
        self.paragraph("Note: ", DIM, "a sample usually lands just after the instruction that took the time.")
    }

    fn listing(&mut self, profile: &Profile<'_>, listing: &Listing<'_>, sources: &Sources) -> io::Result<()> {
        let (function, width) =
            (&profile.functions[listing.function], self.width.unwrap_or(usize::MAX).max(40));
        writeln!(self.out, "{BOLD}{}{BOLD:#}", shorten::function(&printable(&function.name), width))?;
        self.sentence(&format!(
            "{} in {}, {} of all",
            counted(listing.own.samples, "sample"),
            function.module,
            percent(profile.share(listing.own))
        ))?;
        let is_whole = self.rows.is_none() || listing.rows.len() <= SHOWN_WHOLE;
        let marked: Vec<_> = listing.rows.iter().zip(listing.near_samples(CONTEXT)).collect();
        let digits = listing.rows.last().map_or(0, |row| format!("{:x}", row.address.0).len());
        for run in marked.chunk_by(|a, b| is_whole || a.1 == b.1) {
            if !is_whole && !run[0].1 {
                writeln!(
                    self.out,
                    "{DIM}{:8}… {} without samples; -n 0 shows all{DIM:#}",
                    "",
                    counted(run.len() as u64, "instruction")
                )?;
                continue;
            }
            for same in run.chunk_by(|a, b| a.0.place == b.0.place) {
                if let Some(place) = same[0].0.place.filter(|place| place.line > 0) {
                    let (file, text) = (
                        place.file.rsplit('/').next().unwrap_or_default(),
                        sources.text(place).unwrap_or_default(),
                    );
                    let line = shorten::middle(
                        &printable(format!("{file}:{}  {text}", place.line).trim_end()),
                        width - 8,
                    );
                    writeln!(self.out, "{:8}{BOLD}{line}{BOLD:#}", "")?;
                }
                for (row, _) in same {
                    let share = row.own.share_of(listing.own);
                    let (style, shown) = (
                        if share >= HOT_SHARE { BAD } else { Style::new() },
                        if row.own.samples > 0 { percent(share) } else { String::new() },
                    );
                    let (mark, text) = (
                        if row.is_target { '>' } else { ' ' },
                        shorten::middle(&printable(&row.text), width - digits - 12),
                    );
                    writeln!(
                        self.out,
                        "{style}{shown:>6}{style:#}  {DIM}{mark} {:digits$x}{DIM:#}  {style}{text}{style:#}",
                        row.address.0
                    )?;
                }
            }
        }
        self.blank()
    }
}
