//! The options for catching a spike, and the conditions that they take.

use std::time::Duration;

use stallscope_recording::Condition;

use crate::args::{UsageError, values};

const DEFAULT_WINDOW: Duration = Duration::from_secs(30);
const LONGEST_WINDOW: Duration = Duration::from_secs(3600);
const DEFAULT_CPU_SPAN: Duration = Duration::from_millis(100);
/// With fewer samples in its span, a share of a CPU would be noise.
const FEWEST_PERIODS: f64 = 10.0;
const FORMS: &str = "the conditions are 'cpu>90%', 'cpu>150%/2s', 'wait>100ms', 'cpu-wait>20ms', 'call>50ms', 'frame>33ms' and 'rss>2G', \
    in quotes because of the `>`";

#[derive(clap::Args)]
#[command(next_help_heading = "Catching a spike")]
pub(super) struct CatchArgs {
    /// Keep only the last SEC in memory, and save them when a condition holds, on Ctrl-C, or when the target ends [default with --when: 30]
    #[arg(long, value_name = "SEC", value_parser = window, conflicts_with_all = ["memory", "heap", "repeat", "trace"])]
    last: Option<Duration>,
    /// Save at the first of: 'cpu>90%' of one CPU over 100 ms, or 'cpu>90%/2s'; a 'wait>100ms' that holds up work; a
    /// 'cpu-wait>20ms' for a CPU; a 'call>50ms' of --function; a 'frame>33ms' with --gpu; a process with 'rss>2G' (repeatable)
    #[arg(long = "when", value_name = "CONDITION", value_parser = condition, conflicts_with_all = ["memory", "heap", "repeat", "trace"])]
    pub(super) conditions: Vec<Condition>,
}

fn window(text: &str) -> Result<Duration, String> {
    let length = values::positive_seconds(text)?;
    if length <= LONGEST_WINDOW {
        Ok(length)
    } else {
        Err("it can be at most 1h; `serve --history` keeps longer times".to_owned())
    }
}

fn condition(text: &str) -> Result<Condition, String> {
    let (name, limit) = text.split_once('>').ok_or(FORMS)?;
    Ok(match name.trim() {
        "cpu" => {
            let (share, span) =
                limit.split_once('/').map_or((limit, None), |(share, span)| (share, Some(span)));
            let share = values::positive_percent(share.trim())? / 100.0;
            Condition::Cpu { share, span: span.map_or(Ok(DEFAULT_CPU_SPAN), values::time_with_unit)? }
        }
        "wait" => Condition::Wait(values::time_with_unit(limit)?),
        "cpu-wait" => Condition::CpuWait(values::time_with_unit(limit)?),
        "call" => Condition::Call(values::time_with_unit(limit)?),
        "frame" => Condition::Frame(values::time_with_unit(limit)?),
        "rss" => Condition::Resident(
            values::bytes(limit.trim())
                .filter(|size| *size >= 1 << 20)
                .ok_or("give a size from 1M up, without a fraction, as in 1500M or 2G")?,
        ),
        _ => return Err(FORMS.to_owned()),
    })
}

impl CatchArgs {
    /// How much to keep, unless everything goes straight to a file.
    pub(super) fn window(&self) -> Option<Duration> {
        self.last.or((!self.conditions.is_empty()).then_some(DEFAULT_WINDOW))
    }

    pub(super) fn needs_sched(&self) -> bool {
        self.conditions.iter().any(|condition| matches!(condition, Condition::CpuWait(_)))
    }

    /// Refuses a condition that nothing would measure.
    pub(super) fn check(
        &self,
        frequency: u64,
        has_functions: bool,
        has_frames: bool,
        has_waits: bool,
    ) -> Result<(), UsageError> {
        let window = self.window().unwrap_or_default();
        self.conditions.iter().try_for_each(|condition| {
            Err(UsageError(match *condition {
                Condition::Call(_) if !has_functions => "a condition on calls needs the function; add --function NAME",
                Condition::Wait(_) if !has_waits => "a condition on waits does not go with --no-waits",
                Condition::Frame(_) if !has_frames => "a condition on frames needs `--gpu -- COMMAND`",
                Condition::Cpu { span, .. } if span.as_secs_f64() * (frequency as f64) < FEWEST_PERIODS => {
                    "a condition on the CPU needs 10 samples in its time; raise -f, or give a longer time, as in 'cpu>90%/1s'"
                }
                Condition::Cpu { span: time, .. } | Condition::Call(time) if time >= window => {
                    "the time in the condition must be shorter than --last"
                }
                _ => return Ok(()),
            }))
        })
    }
}

#[cfg(test)]
mod tests {
    use stallscope_analyze::words;

    use super::*;

    #[test]
    fn a_condition_reads_back_as_a_report_writes_it() {
        for text in [
            "cpu>250%/2s",
            "cpu>12.5%/100ms",
            "wait>1.5s",
            "cpu-wait>20ms",
            "call>500µs",
            "frame>33ms",
            "rss>2GiB",
            "rss>1500MiB",
        ] {
            assert_eq!(condition(text).map(words::condition).as_deref(), Ok(text));
        }
        assert_eq!(condition("cpu > 90"), condition("cpu>90%/100ms"));
        assert!(
            ["cpu", "wait>100", "load>2", "cpu>0%", "rss>100"].iter().all(|text| condition(text).is_err())
        );
    }
}
