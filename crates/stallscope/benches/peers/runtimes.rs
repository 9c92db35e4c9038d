//! What reading the frames of Python and Java costs the target, and the recorder beside py-spy.

use std::fs;
use std::process::Stdio;

use anyhow::Result;

use super::overhead::{Cgroup, TURN_SECONDS, Watcher};
use super::{Bench, Target, typical};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers");
/// Debian's is stripped, and of a version whose code objects have no serial numbers, which is the most work to read.
const PYTHON: &str = "/usr/bin/python3";
const SECONDS: u32 = 10;

impl Bench {
    /// The percent of its time that each of `programs` loses to being recorded.
    fn lost_to_recording<const N: usize>(&self, programs: [&str; N]) -> Result<[f64; N]> {
        const ROUNDS: usize = 4;
        const TURNS: usize = 24;
        let cgroups =
            (0..N).map(|index| Cgroup::new(self, &index.to_string())).collect::<Result<Vec<_>>>()?;
        let mut lost = [0.0; N];
        for _ in 0..ROUNDS {
            let mut pairs = Vec::new();
            for (index, (program, cgroup)) in programs.iter().zip(&cgroups).enumerate() {
                let _ = fs::remove_file(self.directory.join(format!("{index}.rawdata")));
                let recorder = format!("{} stallscope record -o {index}.rawdata -- ", cgroup.prefix());
                let start = |prefix: &str| {
                    let mut watcher =
                        Watcher::start(self.command(&format!("{prefix}{program} gaps {TURN_SECONDS}")))?;
                    // The first turns have the start of the runtime.
                    (0..2).try_for_each(|_| watcher.turn().map(drop)).map(|()| watcher)
                };
                pairs.push([start("")?, start(&recorder)?]);
            }
            for index in (0..N).cycle().take(N * TURNS) {
                let [alone, recorded] = &mut pairs[index];
                lost[index] += recorded.turn()? - alone.turn()?;
            }
            pairs.into_iter().flatten().try_for_each(Watcher::finish)?;
        }
        Ok(lost.map(|sum| 100.0 * sum / ((ROUNDS * TURNS) as f64 * TURN_SECONDS)))
    }

    pub(super) fn runtimes(&mut self) -> Result<()> {
        self.run(&format!("javac -d . {FOLDER}/Gaps.java"))?;
        let python = format!("{PYTHON} {FOLDER}/gaps.py");
        let [native, in_python, in_java] = self.lost_to_recording(["./plain", &python, "java -cp . Gaps"])?;
        self.row("Time taken from Python, against native", "%", in_python, native, 1.0 / 1.25)?;
        self.row("Time taken from Java, against native", "%", in_java, native, 1.0 / 1.25)?;

        self.run("pip3 install --quiet --target peers py-spy")?;
        let target = Target(self.command(&format!("{python} work")).stdout(Stdio::null()).spawn()?);
        let (pid, mut ours, mut theirs) = (target.0.id(), Vec::new(), Vec::new());
        for _ in 0..3 {
            let _ = fs::remove_file(self.directory.join("ours.rawdata"));
            ours.push(self.run(&format!("stallscope record -t 0 -o ours.rawdata -d {SECONDS} -p {pid}"))?);
            theirs.push(self.run(&format!(
                "peers/bin/py-spy record --native -r 1000 -f raw -o spied -d {SECONDS} -p {pid}"
            ))?);
        }
        let (ours, theirs, spied) = (typical(&ours), typical(&theirs), self.output()?);
        self.row("Recorder's CPU on Python, against py-spy", "s", ours.cpu_seconds, theirs.cpu_seconds, 5.0)?;
        self.row("Its memory", "MiB", ours.peak_mib, 150.0, 1.0)?;
        let spied = spied
            .split_once("Samples:")
            .map_or("", |(_, counts)| counts.lines().next().unwrap_or_default().trim());
        self.remark(&format!("{}; py-spy's samples: {spied}", self.counts("ours.rawdata")?))
    }
}
