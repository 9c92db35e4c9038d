//! The GPU view, the GPUs in `stat`, and `list gpu`.

use std::io;
use std::time::Duration;

use stallscope_analyze::Profile;
use stallscope_analyze::gpu::{Absence, Course, Device, Gpu, Times};
use stallscope_gl_channel::Offer;
use stallscope_recording::GpuMetric;

use super::grid::{Cell, Grid, Kind};
use super::histogram::{spark, sparkline};
use super::{BOLD, DIM, Page, brief, counted, number, percent, quantity};

const FRAMES_SHOWN: usize = 5;
const FUNCTIONS_SHOWN: usize = 3;
const CONTEXTS_SHOWN: usize = 4;
const USERS_SHOWN: usize = 5;
const COURSE_WIDTH: usize = 40;

fn mebibytes(bytes: f64) -> String {
    format!("{} MiB", quantity(bytes / f64::from(1 << 20)))
}

fn absence(reason: Absence) -> &'static str {
    match reason {
        Absence::Yielded => "used by the program",
        Absence::Dropped => "dropped",
        Absence::Pending => "pending",
        Absence::NotCounted => "not counted",
    }
}

/// Its name, mean, peak and course.
fn course_row(course: &Course) -> [String; 4] {
    let (show, top): (fn(f64) -> String, f64) = match course.metric {
        GpuMetric::Memory | GpuMetric::MemoryTotal => (mebibytes, course.max),
        GpuMetric::Power => (|watts| format!("{watts:.1} W"), course.max),
        _ => (percent, 1.0),
    };
    let name = course.metric.code().trim_end_matches("_bytes").trim_end_matches("_watts").replace('_', " ");
    let line = course
        .thinned(COURSE_WIDTH)
        .into_iter()
        .filter(|_| course.metric != GpuMetric::MemoryTotal)
        .map(|value| spark(value / top));
    [name, show(course.mean), show(course.max), line.collect()]
}

impl Page<'_> {
    /// `report -t gpu`
    pub fn gpu(&mut self, profile: &Profile<'_>, view: &Gpu) -> io::Result<()> {
        self.header(profile)?;
        match &view.times {
            Ok(times) => {
                self.frame_times(view, times)?;
                self.frame_counters(view)?;
                self.slow_frames(profile, view)?;
            }
            Err(reason) => self.sentence(reason)?,
        }
        if view.devices.is_empty() {
            self.blank()?;
            self.paragraph("Note: ", DIM, "no GPU reported its use; see `stallscope doctor`.")?;
        }
        self.devices(&view.devices)
    }

    /// How many of a short list to show.
    fn few(&self, usual: usize) -> usize {
        self.rows.map_or(usize::MAX, |rows| rows.min(usual))
    }

    fn frame_times(&mut self, view: &Gpu, times: &Times) -> io::Result<()> {
        let (frames, each) = (
            counted(view.frame_count(), "frame"),
            if view.contexts.len() > 1 { " in each context" } else { "" },
        );
        self.paragraph(
            "",
            BOLD,
            &format!("{frames} at {:.1} a second{each}, {} dropped", times.rate, number(view.dropped)),
        )?;
        let shown = self.few(CONTEXTS_SHOWN);
        for (index, context) in view.contexts.iter().enumerate().take(shown) {
            let (about, frames) = (&context.about, counted(context.frames.len() as u64, "frame"));
            let own = if view.contexts.len() > 1 {
                format!("; {frames}, median {}", brief(context.times.frame.p50))
            } else {
                String::new()
            };
            self.paragraph(
                &format!("Context {index}: "),
                DIM,
                &format!("{}, {}, pid {}{own}", about.renderer, about.api, about.pid),
            )?;
        }
        self.omitted(view.contexts.len().saturating_sub(shown), "contexts")?;
        view.warnings().iter().try_for_each(|warning| self.warning(warning))?;
        self.blank()?;
        let numbers = ["Median", "p90", "p99", "Max"].map(|title| (title, Kind::Number));
        let mut grid =
            Grid::new([("", Kind::Name)].into_iter().chain(numbers).chain([("Spread", Kind::Name)]));
        let rows = [
            ("Frame", Some(&times.frame)),
            ("CPU time", times.cpu.as_ref()),
            ("In the swap", times.swap.as_ref()),
            ("GPU span", times.gpu.as_ref()),
        ];
        for (name, spread) in rows {
            let times = spread.map_or(["-"; 4].map(str::to_owned), |spread| {
                [spread.p50, spread.p90, spread.p99, spread.max].map(brief)
            });
            let line = spread.map_or("unavailable".to_owned(), |spread| sparkline(&spread.buckets));
            grid.row([name.to_owned()].into_iter().chain(times).chain([line]).map(Cell::from));
        }
        grid.write(self)
    }

    fn frame_counters(&mut self, view: &Gpu) -> io::Result<()> {
        self.blank()?;
        if view.counters.len() < 2 {
            return self.paragraph(
                "Note: ",
                DIM,
                "this context has no portable counters; OpenGL ES has none.",
            );
        }
        let numbers = ["Mean", "Min", "Max", "Frames"].map(|title| (title, Kind::Number));
        let mut grid = Grid::new(
            [("For each frame", Kind::Function)]
                .into_iter()
                .chain(numbers)
                .chain([("Missing", Kind::Function)]),
        );
        for counter in &view.counters[1..] {
            let values = counter
                .range
                .map_or(["-"; 3].map(str::to_owned), |[least, mean, most]| [mean, least, most].map(quantity));
            let absent: Vec<String> = counter
                .absent
                .iter()
                .map(|(reason, frames)| format!("{} {}", number(*frames), absence(*reason)))
                .collect();
            grid.row(
                [counter.name.clone()]
                    .into_iter()
                    .chain(values)
                    .chain([number(counter.frames), absent.join(", ")])
                    .map(Cell::from),
            );
        }
        grid.write(self)
    }

    fn slow_frames(&mut self, profile: &Profile<'_>, view: &Gpu) -> io::Result<()> {
        self.heading("The longest frames, and what their process ran meanwhile")?;
        let numbers = ["At", "Frame", "CPU time", "GPU span", "Samples"].map(|title| (title, Kind::Number));
        let mut grid = Grid::new(numbers.into_iter().chain([("Function", Kind::Function)]));
        for slow in view.worst.iter().take(self.few(FRAMES_SHOWN)) {
            let (cpu, span) = (
                brief(Duration::from_nanos(slow.frame.timing.cpu)),
                slow.frame.span().map_or("-".to_owned(), brief),
            );
            let mut times = [
                format!("{:.3} s", view.start_of(slow).as_secs_f64()),
                brief(slow.frame.length()),
                cpu,
                span,
            ];
            let functions = slow
                .functions
                .iter()
                .take(FUNCTIONS_SHOWN)
                .map(|(id, samples)| [number(*samples), profile.functions[*id].name.clone()]);
            for function in
                functions.chain(slow.functions.is_empty().then(|| ["0".to_owned(), String::new()]))
            {
                grid.row(std::mem::take(&mut times).into_iter().chain(function).map(Cell::from));
            }
        }
        grid.write(self)?;
        let Some(slow) = view.worst.first() else { return Ok(()) };
        let [from, to] =
            [Duration::ZERO, slow.frame.length()].map(|offset| (view.start_of(slow) + offset).as_secs_f64());
        self.paragraph(
            "More: ",
            DIM,
            &format!(
                "stallscope report -t tree --from {from:.4} --to {to:.4} shows the longest one's stacks."
            ),
        )
    }

    /// The use of each GPU.
    pub fn devices(&mut self, devices: &[Device]) -> io::Result<()> {
        for device in devices {
            self.heading(&crate::printable(&format!(
                "{} ({}), all of its users, from {}",
                device.name, device.id, device.source
            )))?;
            let mut grid = Grid::new([
                ("", Kind::Name),
                ("Mean", Kind::Number),
                ("Peak", Kind::Number),
                ("Over time", Kind::Name),
            ]);
            device.courses.iter().for_each(|course| grid.row(course_row(course).map(Cell::from)));
            grid.write(self)?;
            let users: Vec<String> = device
                .users
                .iter()
                .take(self.few(USERS_SHOWN))
                .map(|user| {
                    let who = user
                        .name
                        .as_ref()
                        .map_or(format!("pid {}", user.pid), |name| format!("{name} (pid {})", user.pid));
                    [who]
                        .into_iter()
                        .chain(user.busy.map(percent))
                        .chain(user.memory.map(|bytes| mebibytes(bytes as f64)))
                        .collect::<Vec<_>>()
                        .join(" ")
                })
                .collect();
            if !users.is_empty() {
                self.paragraph("Processes: ", DIM, &users.join(", "))?;
                self.omitted(device.users.len() - users.len(), "processes")?;
            }
        }
        Ok(())
    }

    /// `list gpu`
    pub fn gpu_counters(&mut self, driver: &str, offers: &[Offer]) -> io::Result<()> {
        self.paragraph("", BOLD, &format!("Counters of {driver}, for --counters"))?;
        let mut grid =
            Grid::new([("Group", Kind::Function), ("At once", Kind::Number), ("Counter", Kind::Function)]);
        for Offer { group, name, limit } in offers {
            grid.row(if group.is_empty() {
                ["portable", "all", name].map(Cell::from)
            } else {
                [group, &limit.to_string(), name].map(Cell::from)
            });
        }
        grid.write(self)
    }
}
