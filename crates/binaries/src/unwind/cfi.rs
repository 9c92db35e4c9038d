//! Turning a file's call frame information (`.eh_frame`, `.debug_frame`) into [`Rule`]s.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    RegisterRule, RunTimeEndian, UnwindContext, UnwindExpression, UnwindSection, Vendor,
};
use rustc_hash::FxHashSet;
use stallscope_types::{Arch, CutReason, ElfAddress};

use super::rule::{FrameAddress, FrameRule, REGISTER_COUNT, Recovery, Rule, Step};
use super::{Conventions, go};
use crate::elf::Elf;
use crate::go::GoTable;

type Slice<'a> = EndianSlice<'a, RunTimeEndian>;
type Entry<'a> = FrameDescriptionEntry<Slice<'a>>;
/// The start of each function, and the offset of its FDE in the section.
type Index = Vec<(u64, usize)>;

/// The dynamic loader's first instructions have no rules. They are never longer than this.
const STARTUP_CODE_BYTES: u64 = 0x60;

/// What has been worked out about one program's tables. Every call must pass that same program.
#[derive(Default)]
pub(crate) struct Tables {
    /// Needed only where the file has no index of its own, as in a static program.
    eh_frame_index: OnceLock<Index>,
    debug_frame: OnceLock<(Vec<u8>, Index)>,
    rules: Mutex<FxHashSet<Arc<FrameRule>>>,
}

impl Tables {
    /// The rule at `address`. `debug_file` is called only if the program's own tables do not say.
    pub(crate) fn rule<'a>(
        &self,
        elf: &'a Elf,
        go_table: Option<GoTable<'_>>,
        debug_file: impl FnOnce() -> Option<&'a Elf>,
        address: ElfAddress,
    ) -> Rule {
        let Some(arch) = Conventions::of(elf.arch()) else {
            return Rule::stop(CutReason::UnsupportedArchitecture);
        };
        if arch.is_signal_return(address, |start| elf.bytes_at(start)) {
            return self.share((arch.signal_rule)());
        }
        let rule = match go_table.and_then(|table| table.find(address)) {
            Some(function) => match go::step(elf, arch, &function, address) {
                Step::Frame(rule) => self.share(Arc::unwrap_or_clone(rule)),
                step => Rule(step),
            },
            None => self.rule_outside_go(elf, arch, debug_file, address),
        };
        match rule {
            _ if rule.is_root() || !arch.follows_clone(address, |start| elf.bytes_at(start)) => rule,
            // glibc leaves these instructions out of its tables.
            Rule(Step::TryFramePointer) => Rule(Step::AfterClone(self.share((arch.entry_rule)()).into())),
            parent => Rule(Step::AfterClone(parent.into())),
        }
    }

    fn rule_outside_go<'a>(
        &self,
        elf: &'a Elf,
        arch: &Conventions,
        debug_file: impl FnOnce() -> Option<&'a Elf>,
        address: ElfAddress,
    ) -> Rule {
        if let Some((section, bases, entry)) = self.eh_frame_entry(elf, address) {
            return self.rule_in(&section, &bases, &entry, address);
        }
        if elf.is_in_plt(address) {
            return self.share((arch.entry_rule)());
        }

        let bases = BaseAddresses::default();
        let (bytes, index) = self.debug_frame.get_or_init(|| {
            let content =
                elf.section_data(".debug_frame").or_else(|| debug_file()?.section_data(".debug_frame"));
            let bytes = content.and_then(Result::ok).map(Cow::into_owned).unwrap_or_default();
            let index = build_index(&debug_frame(elf, &bytes), &bases);
            (bytes, index)
        });
        let section = debug_frame(elf, bytes);
        match indexed_entry(&section, &bases, index, address) {
            Some(entry) => self.rule_in(&section, &bases, &entry, address),
            None => self.rule_without_tables(elf, arch, address),
        }
    }

    /// The C runtime has a few places that no table describes, and that are known by their shape.
    fn rule_without_tables(&self, elf: &Elf, arch: &Conventions, address: ElfAddress) -> Rule {
        let code_at =
            |shift: i64| elf.bytes_at(ElfAddress(address.0.wrapping_add_signed(shift))).unwrap_or_default();
        let starts_section = [".init", ".fini"]
            .into_iter()
            .any(|name| elf.section(name).is_some_and(|section| section.segment.address == address));
        let next = ElfAddress(address.0.wrapping_add(1));
        let is_near_entry = elf.entry.0 != 0 && address.0.wrapping_sub(elf.entry.0) < STARTUP_CODE_BYTES;
        if is_near_entry && self.function_at(elf, elf.entry).is_none() {
            Rule(Step::Root)
        } else if code_at(-(arch.signal_return.len() as i64)).starts_with(arch.signal_return) {
            // The kernel is still restoring the interrupted registers.
            self.share((arch.signal_rule)())
        } else if starts_section || (arch.has_no_frame_yet)(code_at(0)) {
            self.share((arch.entry_rule)())
        } else if self.function_at(elf, next).is_some_and(|function| function.start == next.0)
            && (arch.is_padding)(code_at(-4))
        {
            Rule(Step::ContextStart)
        } else {
            Rule::TRY_FRAME_POINTER
        }
    }

    /// The bounds of the function around `address`. Even a stripped program has these.
    pub(crate) fn function_at(&self, elf: &Elf, address: ElfAddress) -> Option<Range<u64>> {
        self.eh_frame_entry(elf, address).map(|(_, _, entry)| entry.initial_address()..entry.end_address())
    }

    fn eh_frame_entry<'a>(
        &self,
        elf: &'a Elf,
        address: ElfAddress,
    ) -> Option<(EhFrame<Slice<'a>>, BaseAddresses, Entry<'a>)> {
        let word_size = if elf.is_64 { 8 } else { 4 };
        let header = elf.eh_frame_header.and_then(|segment| {
            let bases = BaseAddresses::default().set_eh_frame_hdr(segment.address.0);
            let header =
                EhFrameHdr::new(elf.bytes_of(segment)?, elf.gimli_endian()).parse(&bases, word_size).ok()?;
            Some((header, bases))
        });
        let (start, bytes) = match elf.section(".eh_frame") {
            Some(section) => (section.segment.address, elf.bytes_of(section.segment)?),
            None => {
                let start = ElfAddress(header.as_ref()?.0.eh_frame_ptr().direct().ok()?);
                (start, elf.bytes_at(start)?)
            }
        };
        let mut section = EhFrame::new(bytes, elf.gimli_endian());
        section.set_address_size(word_size);
        section.set_vendor(vendor(elf.arch()));
        let bases = header.as_ref().map(|(_, bases)| bases.clone()).unwrap_or_default().set_eh_frame(start.0);
        let entry = match header.as_ref().and_then(|(header, _)| header.table()) {
            Some(table) => {
                let place = table.lookup(address.0, &bases).ok()?.direct().ok()?.checked_sub(start.0)?;
                entry_at(&section, &bases, usize::try_from(place).ok()?, address)?
            }
            None => {
                let index = self.eh_frame_index.get_or_init(|| build_index(&section, &bases));
                indexed_entry(&section, &bases, index, address)?
            }
        };
        Some((section, bases, entry))
    }

    fn rule_in<'a>(
        &self,
        section: &impl UnwindSection<Slice<'a>>,
        bases: &BaseAddresses,
        entry: &Entry<'a>,
        address: ElfAddress,
    ) -> Rule {
        match read_row(section, bases, entry, address) {
            Some(rule) if rule.saved.contains(&(rule.return_address, Recovery::Unknown)) => Rule(Step::Root),
            Some(rule) => self.share(rule),
            None => Rule::stop(CutReason::BadUnwindInfo),
        }
    }

    fn share(&self, rule: FrameRule) -> Rule {
        let mut rules = self.rules.lock().unwrap_or_else(PoisonError::into_inner);
        let shared = rules.get(&rule).cloned().unwrap_or_else(|| Arc::new(rule));
        rules.insert(Arc::clone(&shared));
        Rule(Step::Frame(shared))
    }
}

pub(super) fn vendor(arch: Arch) -> Vendor {
    if arch == Arch::Aarch64 { Vendor::AArch64 } else { Vendor::Default }
}

fn debug_frame<'a>(elf: &Elf, bytes: &'a [u8]) -> DebugFrame<Slice<'a>> {
    let mut section = DebugFrame::new(bytes, elf.gimli_endian());
    section.set_address_size(8);
    section.set_vendor(vendor(elf.arch()));
    section
}

fn build_index<'a, Section: UnwindSection<Slice<'a>>>(section: &Section, bases: &BaseAddresses) -> Index {
    let (mut index, mut entries) = (Index::new(), section.entries(bases));
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry {
            index.extend(
                partial
                    .parse(Section::cie_from_offset)
                    .map(|entry| (entry.initial_address(), entry.offset())),
            );
        }
    }
    index.sort_unstable();
    index
}

fn indexed_entry<'a>(
    section: &impl UnwindSection<Slice<'a>>,
    bases: &BaseAddresses,
    index: &Index,
    address: ElfAddress,
) -> Option<Entry<'a>> {
    let (_, place) = index[..index.partition_point(|(start, _)| *start <= address.0)].last()?;
    entry_at(section, bases, *place, address)
}

fn entry_at<'a, Section: UnwindSection<Slice<'a>>>(
    section: &Section,
    bases: &BaseAddresses,
    place: usize,
    address: ElfAddress,
) -> Option<Entry<'a>> {
    let entry = section.fde_from_offset(bases, place.into(), Section::cie_from_offset).ok()?;
    entry.contains(address.0).then_some(entry)
}

pub(super) fn read_row<'a>(
    section: &impl UnwindSection<Slice<'a>>,
    bases: &BaseAddresses,
    entry: &Entry<'a>,
    address: ElfAddress,
) -> Option<FrameRule> {
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(section, bases, &mut context, address.0).ok()?;
    let number = |register: gimli::Register| {
        u8::try_from(register.0).ok().filter(|n| usize::from(*n) < REGISTER_COUNT)
    };
    let code =
        |expression: &UnwindExpression<usize>| Some(Box::from(expression.get(section).ok()?.0.slice()));
    let frame = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            FrameAddress::Register(number(*register)?, *offset)
        }
        CfaRule::Expression(expression) => FrameAddress::Expression(code(expression)?),
    };
    let mut saved = Vec::new();
    for (register, rule) in row.registers() {
        let Some(register) = number(*register) else { continue };
        let recovery = match rule {
            RegisterRule::SameValue => continue,
            RegisterRule::Offset(offset) => Recovery::At(*offset),
            RegisterRule::ValOffset(offset) => Recovery::Value(*offset),
            RegisterRule::Register(other) => Recovery::Register(number(*other)?),
            RegisterRule::Expression(expression) => Recovery::AtExpression(code(expression)?),
            RegisterRule::ValExpression(expression) => Recovery::ValueExpression(code(expression)?),
            _ => Recovery::Unknown,
        };
        saved.push((register, recovery));
    }
    let return_address = number(entry.cie().return_address_register())?;
    Some(FrameRule {
        frame,
        saved: saved.into(),
        return_address,
        is_signal: entry.is_signal_trampoline(),
        is_go: false,
    })
}
