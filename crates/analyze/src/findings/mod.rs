//! What to fix first, across everything that a recording holds.
//!
//! Each finding states the time at stake, and that ranks it. Some only say where time goes, such as a hot
//! function, and others say why, such as a contended line. The two often describe the same time, so the
//! first kind counts for half: a cause comes before its symptom unless it explains less than half of it.

mod code;
mod latency;
mod memory;
mod waiting;

use std::time::Duration;

use stallscope_recording::Unit;

use crate::hot::HotFunction;
use crate::lines::{SourceLine, own_lines};
use crate::site::Site;
use crate::{Finding, Profile};

/// More than these would not be read.
pub const MAX_FINDINGS: usize = 5;
/// A longer name is given to a command as its start and a `*`.
const LONGEST_PATTERN: usize = 60;

/// What a finding says about the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    /// Why time is lost.
    Cause,
    /// Only where.
    Symptom,
    /// Nothing: it is a reason to doubt the recording.
    Caution,
}

/// A finding with its place in the list.
#[derive(Clone, Debug)]
pub struct Ranked<'a> {
    /// What was found.
    pub finding: Finding,
    /// What kind of statement that is.
    pub nature: Nature,
    /// The time at stake, within the recording's.
    pub stake: Duration,
    /// The function to look at.
    pub function: Option<String>,
    /// And its line.
    pub line: Option<SourceLine<'a>>,
    /// The command that digs deeper, without the recording's name.
    pub command: String,
}

impl<'a> Ranked<'a> {
    fn new(nature: Nature, stake: Duration, finding: Finding, view: &str) -> Self {
        Self {
            finding,
            nature,
            stake,
            function: None,
            line: None,
            command: format!("stallscope report -t {view}"),
        }
    }

    pub(crate) fn caution(profile: &Profile<'_>, finding: Finding, share: f64) -> Self {
        Self::new(Nature::Caution, time_of(profile, share), finding, "quality")
    }

    fn at(self, profile: &Profile<'a>, site: Site<'a>) -> Self {
        Self { function: Some(profile.functions[site.function].name.clone()), line: site.line, ..self }
    }

    fn rank(&self) -> Duration {
        if self.nature == Nature::Symptom { self.stake / 2 } else { self.stake }
    }
}

fn finding(kind: &'static str, title: String, evidence: String, advice: &str) -> Finding {
    Finding { kind, title, evidence, advice: advice.to_owned() }
}

/// The time that a share of the samples stands for. Where their event does not say, the recording's length serves.
fn time_of(profile: &Profile<'_>, share: f64) -> Duration {
    let waited =
        (profile.event.unit == Unit::Nanoseconds).then(|| Duration::from_nanos(profile.total.weight));
    scaled(profile.cpu_time(profile.total).or(waited).unwrap_or(profile.coverage.duration), share)
}

fn scaled(time: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(time.as_secs_f64() * factor).unwrap_or_default()
}

/// `view` for one function, as words of a shell command.
fn for_function(view: &str, name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_graphic() || c == ' ';
    let pattern = match name.find(|c| !is_plain(c)) {
        Some(odd) => format!("{}*", &name[..odd.min(LONGEST_PATTERN)]),
        None if name.len() <= LONGEST_PATTERN => name.to_owned(),
        // Instances of one template start alike, and differ towards their ends.
        None => format!("{}*{}", &name[..LONGEST_PATTERN / 3], &name[name.len() - 2 * LONGEST_PATTERN / 3..]),
    };
    let joint = if pattern.starts_with('-') { '=' } else { ' ' };
    format!("{view} --function{joint}{}", shlex::try_quote(&pattern).unwrap_or_default())
}

/// The most important of what can be said, and of `cautions`. Those all stay, in place of lesser findings.
pub(crate) fn rank<'a>(
    profile: &Profile<'a>,
    functions: &[HotFunction],
    cautions: Vec<Ranked<'a>>,
) -> Vec<Ranked<'a>> {
    let own = own_lines(profile);
    let mut all = [
        code::findings(profile, functions, &own),
        memory::findings(profile),
        waiting::findings(profile),
        latency::findings(profile, &own),
    ]
    .concat();
    let by_rank = |ranked: &Ranked<'_>| std::cmp::Reverse(ranked.rank());
    all.sort_by_key(by_rank);
    // Spinning on a lock and sleeping on it are one problem.
    let mut has_locks = false;
    all.retain(|ranked| ranked.finding.kind != "locks" || !std::mem::replace(&mut has_locks, true));
    all.truncate(MAX_FINDINGS.saturating_sub(cautions.len()));
    all.splice(..0, cautions);
    all.sort_by_key(by_rank);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_reaches_a_command_as_one_harmless_word() {
        assert_eq!(for_function("asm", "parse"), "asm --function parse");
        assert_eq!(for_function("asm", "-a; rm $x\x1b[2J"), "asm --function='-a; rm $x*'");
    }

    #[test]
    fn a_long_name_keeps_the_end_that_tells_it_from_others() {
        let name =
            "std::thread::_State_impl<std::thread::_Invoker<std::tuple<main::{lambda()#2}> > >::_M_run";
        assert_eq!(
            for_function("asm", name),
            "asm --function 'std::thread::_State_*d::tuple<main::{lambda()#2}> > >::_M_run'"
        );
    }
}
