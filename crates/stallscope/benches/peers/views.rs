//! What the web page and the live view cost.

use std::fs::{self, File};
use std::time::Duration;

use anyhow::{Context, Result};
use stallscope_recording::{
    Caller, Event, Frame, Module, ModuleKind, NamesBuilder, PassKind, Rate, Sample, Samples, Stack, Tables,
    Thread, Unit, Writer,
};
use stallscope_types::{Pid, Tid, Timestamp};

use super::{Bench, MIB, OURS, median};

const DRIVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/readers/page.js");
const THREADS: u64 = 16;
const FUNCTIONS: u64 = 20_000;
const STACKS: usize = 300_000;
const BATCH: u64 = 16_000;

impl Bench {
    /// Writes a recording of a large program: samples of cycles with uneven weights, in stacks about 40 deep.
    pub(super) fn generate(&self, name: &str, count: u64) -> Result<()> {
        let mut state = 1u64;
        let mut random = move |below: u64| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) % below
        };
        let writer = Writer::create(File::create(self.directory.join(name))?, PassKind::CPU)?;
        let (mut tables, mut names) = (Tables::default(), NamesBuilder::default());
        let event = tables.events.push(Event {
            name: "cycles".into(),
            unit: Unit::Count,
            rate: Rate::Frequency(1000),
            user_only: false,
            has_stacks: true,
            stack_bytes: 0,
        });
        let thread = |tid: u32| Thread {
            pid: Pid(1),
            tid: Tid(tid),
            name: format!("worker-{tid}"),
            process_name: "server".into(),
            ..Thread::default()
        };
        let threads: Vec<_> = (1..=THREADS as u32).map(|tid| tables.threads.push(thread(tid))).collect();
        let module =
            tables.modules.push(Module { kind: ModuleKind::Unmapped, path: "server".into(), build_id: None });
        let frames: Vec<_> =
            (0..FUNCTIONS).map(|offset| tables.frames.push(Frame { module, offset })).collect();
        for frame in &frames {
            let function = names.function(
                &format!("server::part_{:x}::Handler<Request>::step_{:x}", random(500), random(1 << 30)),
                "",
            );
            names.named(*frame, function);
        }
        let mut stacks = vec![tables.stacks.push(Stack { frame: frames[0], caller: Caller::Root })];
        while stacks.len() < STACKS {
            let caller =
                stacks[if random(4) == 0 { random(stacks.len() as u64) as usize } else { stacks.len() - 1 }];
            stacks.push(
                tables
                    .stacks
                    .push(Stack { frame: frames[random(FUNCTIONS) as usize], caller: Caller::Stack(caller) }),
            );
        }
        writer.write(&tables);
        writer.write(&names.take());
        for first in (0..count).step_by(BATCH as usize) {
            let mut samples = Samples::default();
            for index in first..count.min(first + BATCH) {
                let (time, thread) = (
                    Timestamp(index * 1_000_000 / THREADS + random(20_000)),
                    threads[(index % THREADS) as usize],
                );
                let hottest = random(STACKS as u64) + 1;
                let stack = stacks[random(hottest) as usize];
                samples.push(Sample {
                    time,
                    thread,
                    cpu: None,
                    event,
                    weight: 2_900_000 + random(200_000),
                    stack,
                    stands_for: 1,
                    counters: &[],
                    fields: "",
                });
            }
            writer.write(&samples);
        }
        writer.end(Timestamp(count * 1_000_000 / THREADS));
        Ok(writer.check()?)
    }

    pub(super) fn html(&mut self) -> Result<()> {
        self.generate("million.rawdata", 1_000_000)?;
        let cost = self.run("stallscope report --html million.html million.rawdata")?;
        let size = fs::metadata(self.directory.join("million.html"))?.len() as f64 / 1e6;
        let open = |_| {
            self.run(&format!("node {DRIVER} million.html"))?;
            serde_json::from_str::<serde_json::Value>(&self.output()?)?["opened_ms"]
                .as_f64()
                .context("the page did not open")
        };
        let opened = median((0..5).map(open).collect::<Result<_>>()?) / 1000.0;
        self.row("Page of a million samples, against 10 MB", "MB", size, 10.0, 1.0)?;
        self.row("Until it is drawn, against 2 s", "s", opened, 2.0, 1.0)?;
        self.remark(&format!("writing it: {:.2} s of CPU, {:.0} MiB", cost.cpu_seconds, cost.peak_mib))
    }

    pub(super) fn top(&mut self) -> Result<()> {
        const INTERVAL: Duration = Duration::from_secs(45);
        let target = self.start("plain")?;
        self.run(&format!("tmux -S top.socket -f /dev/null new-session -d -P -F #{{pane_pid}} -x 120 -y 40 {OURS} top -d 150 -p {}", target.0.id()))?;
        let process = format!("/proc/{}", self.output()?.trim());
        let measure = || -> Result<[f64; 2]> {
            std::thread::sleep(INTERVAL);
            let numbers = |file: &str| {
                fs::read_to_string(format!("{process}/{file}"))
                    .map(|text| text.split(' ').map(|word| word.parse().unwrap_or(0.0)).collect::<Vec<f64>>())
            };
            let (stat, pages) = (numbers("stat")?, numbers("statm")?[1]);
            Ok([
                (stat[13] + stat[14]) / rustix::param::clock_ticks_per_second() as f64,
                pages * rustix::param::page_size() as f64 / MIB,
            ])
        };
        let [first, _, last] = [measure()?, measure()?, measure()?];
        self.run("tmux -S top.socket kill-server")?;
        self.row(
            "CPU of top at 1000 Hz, against 3%",
            "%",
            100.0 * last[0] / (3 * INTERVAL).as_secs_f64(),
            3.0,
            1.0,
        )?;
        self.row("Its memory at 135 s, against 45 s", "MiB", last[1], first[1], 1.0 / 1.1)
    }
}
