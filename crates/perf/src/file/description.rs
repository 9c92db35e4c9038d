//! What a perf.data file says about its machine, its events and its binaries.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use perf_event_open_sys::bindings::PERF_TYPE_TRACEPOINT;
use rustc_hash::FxHashMap;
use stallscope_types::BuildId;

use super::aux_trace::AuxTraceInfo;
use super::simpleperf;
use super::tracing_data::{Tracepoint, Tracepoints};
use crate::cursor::{ByteOrder, Cursor, Malformed};
use crate::record_header::{HEADER_BYTES, Mode, RecordHeader};
use crate::tracepoint::Field;
use crate::{Decoder, EventFormat};

pub(super) mod feature {
    use super::simpleperf::{INIT_MAP, META_INFO};

    pub(in crate::file) const TRACING_DATA: u64 = 1;
    pub(in crate::file) const BUILD_ID: u64 = 2;
    pub(in crate::file) const HOSTNAME: u64 = 3;
    pub(in crate::file) const OS_RELEASE: u64 = 4;
    pub(in crate::file) const ARCH: u64 = 6;
    pub(in crate::file) const CPU_ID: u64 = 9;
    pub(in crate::file) const COMMAND_LINE: u64 = 11;
    pub(in crate::file) const EVENT_NAMES: u64 = 12;
    pub(in crate::file) const CACHES: u64 = 20;
    pub(in crate::file) const DIR_FORMAT: u64 = 24;
    pub(in crate::file) const WANTED: [u64; 11] = [
        TRACING_DATA,
        BUILD_ID,
        HOSTNAME,
        OS_RELEASE,
        ARCH,
        CPU_ID,
        COMMAND_LINE,
        EVENT_NAMES,
        CACHES,
        META_INFO,
        INIT_MAP,
    ];
}

// Records by which a stream describes itself.
const RECORD_ATTR: u32 = 64;
const RECORD_EVENT_TYPE: u32 = 65;
pub(super) const RECORD_TRACING_DATA: u32 = 66;
const RECORD_BUILD_ID: u32 = 67;
const RECORD_TRACE_INFO: u32 = 70;
const RECORD_EVENT_UPDATE: u32 = 78;
const RECORD_TRACE_CLOCK: u32 = 79;
const RECORD_FEATURE: u32 = 80;

/// Twice the tracepoints of a large kernel, and every event of its PMUs.
const MAX_EVENTS: usize = 10_000;
const UPDATE_NAME: u64 = 2;
const BUILD_ID_HAS_SIZE: u32 = 1 << 15;

/// The size of the first `perf_event_attr`, for which a size of zero stands.
const FIRST_ATTR_BYTES: u32 = 64;
/// An entry of the table of event types is a `config` and a name.
const EVENT_TYPE_BYTES: usize = 8 + 64;

/// The tool that wrote a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorder {
    /// Linux's perf, or a tool that does not name itself.
    Perf,
    /// Android's simpleperf.
    Simpleperf,
}

/// The facts about a recording that are not records of the kernel.
#[derive(Clone, Debug)]
pub struct Description {
    /// The tool that wrote the file.
    pub recorder: Recorder,
    /// The recorded machine's name.
    pub hostname: Option<String>,
    /// Its kernel's version.
    pub kernel_release: Option<String>,
    /// Its instruction set, as `uname -m` prints it.
    pub machine: Option<String>,
    /// Its kind of CPU, such as `GenuineIntel,6,85,7`.
    pub cpu_id: Option<String>,
    /// The command line of `perf record`.
    pub command_line: Vec<String>,
    /// The longest line of its caches, in bytes.
    pub cache_line_size: Option<u32>,
    pub(super) trace: AuxTraceInfo,
    decoder: Decoder,
    event_names: FxHashMap<usize, String>,
    /// Names for the events with a given `type` and `config`, where they have none of their own.
    code_names: FxHashMap<(u32, u64), String>,
    tracepoints: Tracepoints,
    /// `None` where two builds had one path, as in two containers.
    build_ids: FxHashMap<PathBuf, Option<BuildId>>,
}

impl Description {
    pub(super) fn new(order: ByteOrder) -> Self {
        Self {
            recorder: Recorder::Perf,
            hostname: None,
            kernel_release: None,
            machine: None,
            cpu_id: None,
            command_line: Vec::new(),
            cache_line_size: None,
            trace: AuxTraceInfo::default(),
            decoder: Decoder::new(order),
            event_names: FxHashMap::default(),
            code_names: FxHashMap::default(),
            tracepoints: Tracepoints::default(),
            build_ids: FxHashMap::default(),
        }
    }

    /// The decoder for the file's records.
    pub fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    /// Whether the file holds records of Arm's statistical profiler.
    pub fn has_spe(&self) -> bool {
        self.trace.is_spe
    }

    /// The events with their names, in the order by which samples refer to them.
    pub fn events(&self) -> impl Iterator<Item = (String, &EventFormat)> {
        (0..).map_while(|index| self.event(index))
    }

    /// One of those.
    pub fn event(&self, index: usize) -> Option<(String, &EventFormat)> {
        let format = self.decoder.events().get(index)?;
        let name = (self.event_names.get(&index))
            .or_else(|| self.code_names.get(&format.code()))
            .or_else(|| Some(&self.tracepoint(index)?.name));
        Some((name.cloned().unwrap_or_else(|| format.generic_name()), format))
    }

    /// The fields of that event's samples, if it is a tracepoint whose format the file has.
    pub fn tracepoint_fields(&self, index: usize) -> &[Field] {
        self.tracepoint(index).map_or(&[], |tracepoint| &tracepoint.fields)
    }

    fn tracepoint(&self, index: usize) -> Option<&Tracepoint> {
        let format = self.decoder.events().get(index).filter(|format| format.is_tracepoint())?;
        self.tracepoints.get(format.config)
    }

    /// Whether the user's call chains come from the recorder's own unwinding of stack copies, and so do not
    /// depend on frame pointers.
    pub fn has_unwound_chains(&self) -> bool {
        // Old versions of simpleperf leave the size of the copies in the event after they have removed them.
        let copied_stacks = || self.decoder.events().iter().any(|format| format.stack_bytes() > 0);
        self.recorder == Recorder::Simpleperf
            && simpleperf::unwinds(&self.command_line).unwrap_or_else(copied_stacks)
    }

    /// The build id that perf noted for `path`. The kernel's is under `[kernel.kallsyms]`.
    pub fn build_id(&self, path: &Path) -> Option<&BuildId> {
        self.build_ids.get(path)?.as_ref()
    }

    pub(super) fn add_event(&mut self, attr: &[u8], ids: &[u8]) -> Result<(), Malformed> {
        if self.decoder.events().len() == MAX_EVENTS {
            return Err(Malformed);
        }
        let order = self.decoder.order();
        let event = self.decoder.add_event(EventFormat::parse(attr, order)?);
        let ids = Cursor::new(ids, order).words(ids.len() as u64 / 8)?;
        ids.iter().for_each(|id| self.decoder.add_id(id, event));
        Ok(())
    }

    /// Reads the table by which perf named tracepoints before 3.12.
    pub(super) fn add_event_types(&mut self, table: &[u8]) {
        for entry in table.chunks(EVENT_TYPE_BYTES).take(MAX_EVENTS) {
            let mut entry = Cursor::new(entry, self.decoder.order());
            if let Ok(config) = entry.u64()
                && !entry.c_string().is_empty()
                && self.code_names.len() < MAX_EVENTS
            {
                let name = String::from_utf8_lossy(entry.c_string()).into_owned();
                self.code_names.insert((PERF_TYPE_TRACEPOINT, config), name);
            }
        }
    }

    /// Reads the `type`, `config` and name of each event. A hardware trace is listed without the options in its
    /// `config`, so it is found by its place in the list.
    fn add_code_names(&mut self, mut names: Vec<simpleperf::EventName>) {
        names.truncate(MAX_EVENTS);
        self.code_names = names.iter().cloned().collect();
        for (format, ((kind, _), name)) in self.decoder.events().iter().zip(names) {
            if format.kind == kind {
                self.code_names.entry(format.code()).or_insert(name);
            }
        }
    }

    pub(super) fn add_feature(&mut self, number: u64, content: &[u8]) -> Result<(), Malformed> {
        let mut content = Cursor::new(content, self.decoder.order());
        match number {
            // perf announces this feature in a pipe too, but sends the data in a record of its own.
            feature::TRACING_DATA if content.rest().is_empty() => {}
            feature::TRACING_DATA => self.tracepoints.add(content.rest())?,
            simpleperf::META_INFO => self.add_code_names(simpleperf::event_names(content)?),
            feature::HOSTNAME => self.hostname = Some(content.counted_string()?),
            feature::OS_RELEASE => self.kernel_release = Some(content.counted_string()?),
            feature::CPU_ID => self.cpu_id = Some(content.counted_string()?),
            feature::ARCH => self.machine = Some(content.counted_string()?),
            feature::COMMAND_LINE => {
                self.command_line =
                    (0..content.u32()?).map(|_| content.counted_string()).collect::<Result<_, _>>()?;
                let program = self.command_line.first().and_then(|program| program.rsplit('/').next());
                if program.is_some_and(|program| program.starts_with("simpleperf")) {
                    self.recorder = Recorder::Simpleperf;
                }
            }
            feature::EVENT_NAMES => {
                let (count, attr_size) = (content.u32()?, content.u32()?);
                for event in 0..count as usize {
                    content.bytes(attr_size.into())?;
                    let ids = content.u32()?;
                    let name = content.counted_string()?;
                    let first_id = content.words(ids.into())?.iter().next();
                    self.event_names
                        .insert(first_id.and_then(|id| self.decoder.event_of(id)).unwrap_or(event), name);
                }
            }
            feature::CACHES => {
                let (_version, count) = (content.u32()?, content.u32()?);
                for _ in 0..count {
                    let (_level, line_size, _sets_and_ways) =
                        (content.u32()?, content.u32()?, content.u64()?);
                    (0..3).try_for_each(|_| content.counted_string().map(drop))?;
                    self.cache_line_size = self.cache_line_size.max(Some(line_size));
                }
            }
            feature::BUILD_ID => {
                while !content.rest().is_empty() {
                    let (header, _) = RecordHeader::split(content.rest(), self.decoder.order())?;
                    let entry = content.bytes(header.size as u64)?;
                    self.add_build_id(header, Cursor::new(&entry[HEADER_BYTES..], self.decoder.order()))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Reads one of the recorder's own records, if it is of a kind that describes the file.
    pub(super) fn add_record(&mut self, header: RecordHeader, mut body: Cursor<'_>) -> Result<(), Malformed> {
        let text = |body: Cursor<'_>| String::from_utf8_lossy(body.c_string()).into_owned();
        match header.kind {
            RECORD_ATTR => {
                let mut attr = body;
                let (_kind, size) = (attr.u32()?, attr.u32()?);
                let size = if size == 0 { FIRST_ATTR_BYTES } else { size };
                self.add_event(body.bytes(size.into())?, body.rest())?;
            }
            RECORD_EVENT_TYPE => self.add_event_types(body.rest()),
            RECORD_TRACING_DATA | simpleperf::TRACING_DATA => {
                let size = body.u32()?;
                self.add_feature(feature::TRACING_DATA, body.bytes(size.into())?)?;
            }
            simpleperf::EVENT_ID => {
                for _ in 0..body.u64()? {
                    let event = usize::try_from(body.u64()?)
                        .ok()
                        .filter(|event| *event < self.decoder.events().len());
                    self.decoder.add_id(body.u64()?, event.ok_or(Malformed)?);
                }
            }
            RECORD_EVENT_UPDATE if body.u64()? == UPDATE_NAME => {
                self.event_names.extend(self.decoder.event_of(body.u64()?).map(|event| (event, text(body))));
            }
            RECORD_TRACE_INFO => self.trace.add_info(body)?,
            RECORD_TRACE_CLOCK => self.trace.add_clock(body)?,
            RECORD_BUILD_ID => self.add_build_id(header, body)?,
            RECORD_FEATURE => self.add_feature(body.u64()?, body.rest())?,
            _ => {}
        }
        Ok(())
    }

    fn add_build_id(&mut self, header: RecordHeader, mut body: Cursor<'_>) -> Result<(), Malformed> {
        // Before perf 2.6.35 there is no pid, and so the path starts where the id's padding is now.
        if header.size % 64 != 32 || !matches!(body.rest().get(24), Some(b'/' | b'[')) {
            let _pid = body.u32()?;
        }
        let field = body.bytes(24)?;
        let size = if header.has(BUILD_ID_HAS_SIZE) { usize::from(field[20]).min(20) } else { 20 };
        let Some(id) = BuildId::new(&field[..size]).filter(|_| header.mode() != Mode::OtherMachine) else {
            return Ok(());
        };
        let mut path = Path::new(OsStr::from_bytes(body.c_string()));
        // perf lists the kernel under the path of its vmlinux if it found one.
        if header.mode() == Mode::Kernel
            && path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"vmlinu"))
        {
            path = Path::new("[kernel.kallsyms]");
        }
        let known = self.build_ids.entry(path.to_owned()).or_insert_with(|| Some(id.clone()));
        known.take_if(|known| *known != id);
        Ok(())
    }
}
