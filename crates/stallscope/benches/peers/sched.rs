//! What measuring waits costs a workload that only switches, and what the server costs a host.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{Bench, Target, median};

const PIPE: &str = "taskset -c 0 perf bench sched pipe -l 100000";
const RUN_QUEUE_HISTOGRAM: &str = "interval:ms:200 { printf(\"started\\n\"); }
    tracepoint:sched:sched_wakeup, tracepoint:sched:sched_wakeup_new { @since[args->pid] = nsecs; }
    tracepoint:sched:sched_switch {
        if (args->prev_state == 0) { @since[args->prev_pid] = nsecs; }
        $since = @since[args->next_pid];
        if ($since) { @waits = hist(nsecs - $since); }
        delete(@since[args->next_pid]);
    }";
const CGROUPS: usize = 500;
const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);

/// A cgroup with a process that wakes ten times a second, until this is dropped.
struct Resident {
    process: Option<Target>,
    directory: PathBuf,
}

impl Drop for Resident {
    fn drop(&mut self) {
        self.process = None;
        let _ = fs::remove_dir(&self.directory);
    }
}

pub(super) fn first_line(stream: Option<&mut impl Read>, word: &str) -> Result<String> {
    let mut lines = BufReader::new(stream.context("it has no pipe")?).lines();
    lines
        .find_map(|line| line.ok().filter(|line| line.starts_with(word)))
        .with_context(|| format!("it ended before `{word}`"))
}

/// The number of cgroups in a scrape.
fn scrape(address: &str) -> Result<usize> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    Ok(std::io::read_to_string(stream)?.matches("wait_seconds_count").count())
}

/// The seconds that a process's threads have been on a CPU, and its resident and peak MiB.
pub(super) fn usage(pid: u32) -> Result<[f64; 3]> {
    let on_cpu = |task: fs::DirEntry| {
        anyhow::Ok(
            fs::read_to_string(task.path().join("schedstat"))?
                .split(' ')
                .next()
                .unwrap_or_default()
                .parse::<f64>()?,
        )
    };
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let mib = |key: &str| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<f64>().ok())
            .context("no memory figure")
    };
    Ok([
        fs::read_dir(format!("/proc/{pid}/task"))?.flatten().map(on_cpu).sum::<Result<f64>>()? / 1e9,
        mib("VmRSS:")? / 1024.0,
        mib("VmHWM:")? / 1024.0,
    ])
}

impl Bench {
    pub(super) fn sched(&mut self) -> Result<()> {
        let mut slowdowns = [const { Vec::new() }; 3];
        for _ in 0..11 {
            for (tool, slowdowns) in ["bpf", "tracepoints", "bpftrace"].into_iter().zip(&mut slowdowns) {
                let before = self.run(PIPE)?.cpu_seconds;
                let mut watcher = self.start_watcher(tool)?;
                let watched = self.run(PIPE)?.cpu_seconds;
                ensure!(watcher.0.try_wait()?.is_none(), "{tool} ended before the workload");
                drop(watcher);
                slowdowns.push(watched / before.midpoint(self.run(PIPE)?.cpu_seconds));
            }
        }
        let [bpf, tracepoints, bpftrace] = slowdowns.map(median);
        self.row("Slowdown of sched pipe, against bpftrace", "x", bpf, bpftrace, 1.0)?;
        self.row("Slowdown of sched pipe, against 1.25", "x", bpf, 1.25, 1.0)?;
        self.remark(&format!("with tracepoints: {tracepoints:.2}"))
    }

    fn start_watcher(&self, tool: &str) -> Result<Target> {
        if tool != "bpftrace" {
            let mut ours = Target(
                self.command(&format!("stallscope sched -d 100 --sched-source {tool}"))
                    .stderr(Stdio::piped())
                    .spawn()?,
            );
            return first_line(ours.0.stderr.as_mut(), "Measuring").map(|_| ours);
        }
        let script = "test -d /sys/kernel/tracing/events || mount -t tracefs none /sys/kernel/tracing; exec bpftrace -e \"$0\"";
        let mut theirs = Target(
            self.command("unshare -m sh -c")
                .args([script, RUN_QUEUE_HISTOGRAM])
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()?,
        );
        first_line(theirs.0.stdout.as_mut(), "started").map(|_| theirs)
    }

    fn resident(&self, mount: &Path, number: usize) -> Result<Resident> {
        let mut resident =
            Resident { process: None, directory: mount.join(format!("stallscope-bench-{number:064x}")) };
        fs::create_dir(&resident.directory)?;
        let process = resident.process.insert(Target(self.command("./plain naps").spawn()?));
        fs::write(resident.directory.join("cgroup.procs"), process.0.id().to_string())?;
        Ok(resident)
    }

    pub(super) fn serve(&mut self) -> Result<()> {
        self.run("findmnt -no TARGET -t cgroup2")?;
        let mount = PathBuf::from(self.output()?.lines().next().unwrap_or_default());
        let _residents =
            (0..CGROUPS).map(|number| self.resident(&mount, number)).collect::<Result<Vec<_>>>()?;
        let mut server =
            Target(self.command("stallscope serve --listen 127.0.0.1:0").stderr(Stdio::piped()).spawn()?);
        let (address, pid) = (
            first_line(server.0.stderr.as_mut(), "Serving")?.split('/').nth(2).unwrap_or_default().to_owned(),
            server.0.id(),
        );
        let (started, [before, ..]) = (Instant::now(), usage(pid)?);
        for _ in 0..4 {
            sleep(SCRAPE_INTERVAL);
            ensure!(scrape(&address)? >= CGROUPS, "cgroups are missing from the metrics");
        }
        let [after, resident, peak] = usage(pid)?;
        self.row(
            "serve: CPU with 500 cgroups, against 0.5%",
            "%",
            100.0 * (after - before) / started.elapsed().as_secs_f64(),
            0.5,
            1.0,
        )?;
        self.row("serve: peak memory, against 50 MiB", "MiB", peak, 50.0, 1.0)?;
        let mut memory = Vec::new();
        for round in 1..=10 {
            let passing = (round * CGROUPS..(round + 1) * CGROUPS)
                .map(|number| self.resident(&mount, number))
                .collect::<Result<Vec<_>>>()?;
            sleep(Duration::from_secs(1));
            drop(passing);
            ensure!(scrape(&address)? <= 1001, "there are more series than the limit");
            memory.push(usage(pid)?[1]);
        }
        self.row("serve: after 5,000 cgroups, against 1,000", "MiB", memory[9], memory[1], 1.0 / 1.1)?;
        self.remark(&format!("{resident:.1} MiB with 500, and a peak of {:.1} in all", usage(pid)?[2]))
    }
}
