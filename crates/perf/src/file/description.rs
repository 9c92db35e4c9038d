//! What a perf.data file says about its machine, its events and its binaries.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use stallscope_types::BuildId;

use super::trace::Trace;
use crate::cursor::{ByteOrder, Cursor, Malformed};
use crate::record::{HEADER_BYTES, Mode, RecordHeader};
use crate::{Decoder, EventFormat};

pub(super) mod feature {
    pub(in crate::file) const BUILD_ID: u64 = 2;
    pub(in crate::file) const HOSTNAME: u64 = 3;
    pub(in crate::file) const OS_RELEASE: u64 = 4;
    pub(in crate::file) const ARCH: u64 = 6;
    pub(in crate::file) const CPU_ID: u64 = 9;
    pub(in crate::file) const COMMAND_LINE: u64 = 11;
    pub(in crate::file) const EVENT_NAMES: u64 = 12;
    pub(in crate::file) const CACHES: u64 = 20;
    pub(in crate::file) const DIR_FORMAT: u64 = 24;
    pub(in crate::file) const WANTED: [u64; 8] =
        [BUILD_ID, HOSTNAME, OS_RELEASE, ARCH, CPU_ID, COMMAND_LINE, EVENT_NAMES, CACHES];
}

// Records by which a stream describes itself.
const RECORD_ATTR: u32 = 64;
const RECORD_EVENT_TYPE: u32 = 65;
const RECORD_BUILD_ID: u32 = 67;
const RECORD_TRACE_INFO: u32 = 70;
const RECORD_EVENT_UPDATE: u32 = 78;
const RECORD_TRACE_CLOCK: u32 = 79;
const RECORD_FEATURE: u32 = 80;

/// Twice the tracepoints of a large kernel, and every event of its PMUs.
const MOST_EVENTS: usize = 10_000;
const UPDATE_NAME: u64 = 2;
const BUILD_ID_HAS_SIZE: u32 = 1 << 15;

/// The facts about a recording that are not records of the kernel.
#[derive(Clone, Debug)]
pub struct Description {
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
    pub(super) trace: Trace,
    decoder: Decoder,
    event_names: FxHashMap<usize, String>,
    /// `None` where two builds had one path, as in two containers.
    build_ids: FxHashMap<PathBuf, Option<BuildId>>,
}

impl Description {
    pub(super) fn new(order: ByteOrder) -> Self {
        Self {
            hostname: None,
            kernel_release: None,
            machine: None,
            cpu_id: None,
            command_line: Vec::new(),
            cache_line_size: None,
            trace: Trace::default(),
            decoder: Decoder::new(order),
            event_names: FxHashMap::default(),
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
        Some((self.event_names.get(&index).cloned().unwrap_or_else(|| format.generic_name()), format))
    }

    /// The build id that perf noted for `path`. The kernel's is under `[kernel.kallsyms]`.
    pub fn build_id(&self, path: &Path) -> Option<&BuildId> {
        self.build_ids.get(path)?.as_ref()
    }

    pub(super) fn add_event(&mut self, attr: &[u8], ids: &[u8]) -> Result<(), Malformed> {
        if self.decoder.events().len() == MOST_EVENTS {
            return Err(Malformed);
        }
        let order = self.decoder.order();
        let event = self.decoder.add_event(EventFormat::parse(attr, order)?);
        let ids = Cursor::new(ids, order).words(ids.len() as u64 / 8)?;
        ids.iter().for_each(|id| self.decoder.add_id(id, event));
        Ok(())
    }

    pub(super) fn add_feature(&mut self, number: u64, content: &[u8]) -> Result<(), Malformed> {
        let mut content = Cursor::new(content, self.decoder.order());
        match number {
            feature::HOSTNAME => self.hostname = Some(content.counted_string()?),
            feature::OS_RELEASE => self.kernel_release = Some(content.counted_string()?),
            feature::CPU_ID => self.cpu_id = Some(content.counted_string()?),
            feature::ARCH => self.machine = Some(content.counted_string()?),
            feature::COMMAND_LINE => {
                self.command_line =
                    (0..content.u32()?).map(|_| content.counted_string()).collect::<Result<_, _>>()?;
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

    /// Takes in one of perf's own records, if it is of a kind that describes the file.
    pub(super) fn add_record(&mut self, record: &[u8]) -> Result<(), Malformed> {
        let (header, mut body) = RecordHeader::split(record, self.decoder.order())?;
        let text = |body: Cursor<'_>| String::from_utf8_lossy(body.c_string()).into_owned();
        match header.kind {
            RECORD_ATTR => {
                let mut attr = body;
                let (_kind, size) = (attr.u32()?, attr.u32()?);
                self.add_event(body.bytes(size.into())?, body.rest())?;
            }
            RECORD_EVENT_TYPE => {
                let config = body.u64()?;
                let tracepoint = |format: &EventFormat| format.is_tracepoint() && format.config == config;
                self.event_names
                    .extend(self.decoder.events().iter().position(tracepoint).map(|e| (e, text(body))));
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
        let (_pid, field) = (body.u32()?, body.bytes(24)?);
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
