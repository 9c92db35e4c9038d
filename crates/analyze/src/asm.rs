//! The instructions of hot functions, by the samples taken on them.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_disasm::disassemble;
use stallscope_recording::{CodeLines, Entry, FrameId, MachineCode, ModuleKind};
use stallscope_types::ElfAddress;

use crate::hot::hot;
use crate::lines::{SourceLine, has_binary_to_read, own_line};
use crate::{Amount, FunctionId, Profile};

/// One instruction.
#[derive(Clone, Debug)]
pub struct Row<'a> {
    /// The linker's address for it.
    pub address: ElfAddress,
    /// It as text, with the name of what it refers to.
    pub text: String,
    /// Its line, leaving out those of a library's inlined code.
    pub place: Option<SourceLine<'a>>,
    /// Whether the function jumps to it.
    pub is_target: bool,
    /// The samples taken on it.
    pub own: Amount,
}

/// One body of code. A function that is static in several files, or was built twice, has several.
#[derive(Clone, Debug)]
pub struct Listing<'a> {
    /// The function.
    pub function: FunctionId,
    /// The samples taken in it.
    pub own: Amount,
    /// Its instructions, in order.
    pub rows: Vec<Row<'a>>,
}

impl<'a> Listing<'a> {
    /// The source file of each row that has one, with the function.
    pub fn files(&self) -> impl Iterator<Item = (&'a str, FunctionId)> {
        self.rows.iter().filter_map(|row| Some((row.place?.file, self.function)))
    }

    /// Which rows are within `reach` of one with samples.
    pub fn near_samples(&self, reach: usize) -> Vec<bool> {
        let near = |index: usize| {
            self.rows[index.saturating_sub(reach)..]
                .iter()
                .take(reach + 1 + index.min(reach))
                .any(|row| row.own.samples > 0)
        };
        (0..self.rows.len()).map(near).collect()
    }
}

/// The sampled functions that match `patterns`, or without any the `count` hottest.
pub fn choose(profile: &Profile<'_>, patterns: &[String], count: usize) -> Vec<FunctionId> {
    let sampled = hot(profile, false).into_iter().filter(|row| row.own.samples > 0).map(|row| row.function);
    if patterns.is_empty() {
        sampled.take(count).collect()
    } else {
        sampled.filter(|id| profile.functions[*id].matches(patterns)).collect()
    }
}

/// The sampled frames of `functions`.
pub fn frames_in(profile: &Profile<'_>, functions: &[FunctionId]) -> Vec<(FrameId, Amount)> {
    let wanted: FxHashSet<&FunctionId> = functions.iter().collect();
    profile
        .own_frames()
        .into_iter()
        .filter(|(frame, _)| wanted.contains(&profile.functions.holding(*frame)))
        .collect()
}

/// Those of `functions` whose code the recording has, hottest first.
pub fn listings<'a>(profile: &Profile<'a>, functions: &[FunctionId]) -> Vec<Listing<'a>> {
    let recording = profile.recording;
    // Merged recordings each have a module of their own for the same build.
    let mut bodies: FxHashMap<_, (Entry, BTreeMap<u64, Amount>)> = FxHashMap::default();
    for (id, amount) in frames_in(profile, functions) {
        let frame = recording.frames[id];
        let Some((entry, code)) = recording.code_around(frame) else { continue };
        let key = (profile.functions.holding(id), code.address, &code.bytes);
        *bodies
            .entry(key)
            .or_insert((entry, BTreeMap::new()))
            .1
            .entry(frame.offset - entry.1)
            .or_default() += amount;
    }
    let list =
        |((function, ..), (entry, samples)): ((FunctionId, _, _), (Entry, BTreeMap<u64, Amount>))| Listing {
            function,
            own: samples.values().copied().sum(),
            rows: rows(&recording.code[&entry], recording.code_lines.get(&entry), &samples),
        };
    let mut listings: Vec<Listing<'a>> = bodies.into_iter().map(list).collect();
    listings.sort_by_key(|listing| (listing.own.descending(), listing.function));
    listings
}

/// Whether the machine code of any sampled function is in the recording, or can be read from its binary.
pub fn has_data(profile: &Profile<'_>) -> bool {
    let has_code = |frame| profile.recording.code_around(profile.recording.frames[frame]).is_some();
    profile.own_frames().into_keys().any(|frame| has_code(frame) || has_binary_to_read(profile, frame))
}

/// The view, or why the recording cannot give it.
pub fn asm<'a>(profile: &Profile<'a>, patterns: &[String]) -> Result<Vec<Listing<'a>>, String> {
    let chosen = choose(profile, patterns, 1);
    let Some(first) = chosen.first().map(|id| &profile.functions[*id]) else {
        return Err("No sample was taken in the own code of such a function. `-t hot -n 0 --wide` lists the names; one that was inlined is shown in its caller.".to_owned());
    };
    let mut modules = profile.recording.modules.values().iter();
    let why = if first.is_kernel {
        "The kernel's code is not kept; choose another function with --function."
    } else if first.language.is_managed() {
        "A runtime runs it, and `-t lines` has its lines. With --all-frames the runtime's own functions can be chosen."
    } else if modules
        .any(|module| module.name() == first.module && matches!(module.kind, ModuleKind::Jit { .. }))
    {
        "Code that is generated at run time is not kept; choose another function with --function."
    } else {
        "It keeps that of functions with 0.5% of the samples and at least 3, in x86-64 and aarch64 files. Give the directory of the program with --symbols DIR."
    };
    Some(listings(profile, &chosen))
        .filter(|found| !found.is_empty())
        .ok_or_else(|| format!("The recording has no machine code for {}. {why}", first.name))
}

fn rows<'a>(
    code: &MachineCode,
    lines: Option<&'a CodeLines>,
    samples: &BTreeMap<u64, Amount>,
) -> Vec<Row<'a>> {
    let instructions = disassemble(code.arch, code.address, &code.bytes);
    let (targets, names): (FxHashSet<_>, FxHashMap<_, _>) =
        (instructions.iter().filter_map(|it| it.target).collect(), code.targets.iter().cloned().collect());
    let offset_of = |address: ElfAddress| address.0.wrapping_sub(code.address.0);
    let place = |offset: u64| {
        let CodeLines { files, rows } = lines?;
        let (_, levels) = rows[..rows.partition_point(|(from, _)| u64::from(*from) <= offset)].last()?;
        own_line(
            levels
                .iter()
                .filter_map(|&(file, line)| Some(SourceLine { file: files.get(file as usize)?, line })),
        )
    };
    let ends = instructions.iter().skip(1).map(|next| offset_of(next.address)).chain([u64::MAX]);
    let row = |(it, end): (&stallscope_disasm::Instruction, u64)| Row {
        address: it.address,
        text: it
            .target
            .and_then(|target| names.get(&target))
            .map_or(it.text.clone(), |name| format!("{} <{name}>", it.text)),
        place: place(offset_of(it.address)),
        is_target: targets.contains(&it.address),
        own: samples.range(offset_of(it.address)..end).map(|(_, amount)| *amount).sum(),
    };
    instructions.iter().zip(ends).map(row).collect()
}
