//! Walks over stacks and rules that are made up.

use std::sync::Arc;

use proptest::prelude::*;

use stallscope_types::{Address, CutReason, LONGEST_WALK, StackRun};

use super::rule::{FrameAddress, Recovery, StackSwitch, Step};
use super::*;

/// Functions of 0x100 bytes each, from address 0x100.
struct Functions(Vec<Rule>);

impl Code for Functions {
    type Frame = u64;

    fn at(&mut self, address: Address) -> Option<(u64, &Rule)> {
        Some((address.0, self.0.get(((address.0 >> 8) as usize).checked_sub(1)?)?))
    }

    fn missing(&mut self) -> u64 {
        MISSING
    }

    fn call_path(&mut self, _: Address, _: Address) -> Option<CallPath> {
        None
    }
}

const MISSING: u64 = 0;
const BASE: u64 = 0x7000;
const ROOT: Rule = Rule(Step::Root);

fn shared(rule: FrameRule) -> Rule {
    Rule(Step::Frame(Arc::new(rule)))
}

fn rule(base: u8, offset: i64, saved: &[(u8, i64)], return_address: u8) -> Rule {
    let saved = saved.iter().map(|(register, at)| (*register, Recovery::At(*at))).collect();
    shared(FrameRule {
        frame: FrameAddress::Register(base, offset),
        saved,
        return_address,
        is_signal: false,
        is_go: false,
    })
}

fn plain() -> Rule {
    rule(7, 8, &[(16, -8)], 16)
}

fn with_frame_pointer() -> Rule {
    rule(6, 16, &[(6, -16), (16, -8)], 16)
}

fn walk(
    arch: Arch,
    rules: &[Rule],
    known: &[(u8, u64)],
    stack: &[u64],
    chain: &[u64],
) -> (Vec<u64>, Result<(), CutReason>) {
    let mut registers = Registers::NONE;
    known.iter().for_each(|(register, value)| registers.set(*register, Some(*value)));
    let bytes: Vec<u8> = stack.iter().flat_map(|word| word.to_le_bytes()).collect();
    let snapshot = Snapshot {
        arch,
        registers,
        stack: StackCopy { bytes: &bytes, runs: &[], filled: true },
        chain: chain.iter().copied(),
    };
    let mut frames = Vec::new();
    let end = unwind(snapshot, &mut Functions(rules.to_vec()), &mut Trail::default(), &mut frames).end;
    (frames, end)
}

fn walk_x86(rules: &[Rule], rbp: u64, stack: &[u64], chain: &[u64]) -> (Vec<u64>, Result<(), CutReason>) {
    walk(Arch::X86_64, rules, &[(16, 0x110), (7, BASE), (6, rbp)], stack, chain)
}

#[test]
fn a_call_at_the_very_end_of_a_function_belongs_to_that_function() {
    let rules = [plain(), plain(), Rule::stop(CutReason::FileMissing), ROOT];
    assert_eq!(walk_x86(&rules, 0, &[0x300, 0x410], &[]), (vec![0x110, 0x2ff, 0x40f], Ok(())));
}

#[test]
fn a_copy_that_runs_out_and_a_wild_return_address_have_their_reasons() {
    assert_eq!(walk_x86(&[plain()], 0, &[0x120], &[]), (vec![0x110, 0x11f], Err(CutReason::StackTooDeep)));
    assert_eq!(walk_x86(&[plain()], 0, &[0x9999], &[]), (vec![0x110], Err(CutReason::BadUnwindInfo)));
    assert_eq!(
        walk_x86(&[Rule::TRY_FRAME_POINTER], 5, &[0], &[]),
        (vec![0x110], Err(CutReason::NoUnwindInfo))
    );
}

#[test]
fn the_kernels_chain_continues_a_stack_only_while_frame_pointers_are_kept() {
    let (stack, chain) = ([BASE + 0x9000, 0x120], [0x120, 0x210, 0x310]);
    let whole = walk_x86(&[with_frame_pointer(), with_frame_pointer(), ROOT], BASE, &stack, &chain);
    assert_eq!(whole, (vec![0x110, 0x11f, 0x20f, 0x30f], Ok(())));
    let cut = walk_x86(&[with_frame_pointer(), plain(), ROOT], BASE, &stack, &chain);
    assert_eq!(cut, (vec![0x110, 0x11f, 0x20f], Err(CutReason::StackTooDeep)));
}

#[test]
fn an_aarch64_handler_returns_through_the_kernels_frame_to_a_signed_address() {
    let arch = Conventions::of(Arch::Aarch64).unwrap();
    let rules =
        [shared((arch.entry_rule)()), shared((arch.signal_rule)()), rule(31, 16, &[(30, -8)], 30), ROOT];
    let mut stack = [0; 80];
    // x0 is at byte 312, so sp and pc are words 70 and 71.
    (stack[70], stack[71], stack[79]) = (BASE + 78 * 8, 0x300, 0x0023_0000_0000_0410);
    let frames = walk(Arch::Aarch64, &rules, &[(32, 0x110), (31, BASE), (30, 0x210)], &stack, &[]);
    assert_eq!(frames, (vec![0x110, 0x210, 0x300, 0x40f], Ok(())));
}

#[test]
fn an_aarch64_function_without_tables_has_its_caller_with_or_without_a_frame_record() {
    let rules = [Rule::TRY_FRAME_POINTER, rule(31, 16, &[(29, -16), (30, -8)], 30), ROOT];
    let stack = [BASE + 16, 0x210, 0, 0x310];
    // A leaf; a function with a record; and the same after a call of its own.
    for (frame_pointer, link) in [(BASE + 16, 0x210), (BASE, 0x210), (BASE, 0x108)] {
        let registers = [(32, 0x110), (31, BASE), (29, frame_pointer), (30, link)];
        let frames = walk(Arch::Aarch64, &rules, &registers, &stack, &[]);
        assert_eq!(frames, (vec![0x110, 0x20f, 0x30f], Ok(())));
    }
}

#[test]
fn the_link_register_neither_repeats_a_caller_nor_guesses_beyond_one() {
    let registers = [(32, 0x110), (31, BASE), (29, BASE + 0x9000), (30, 0x210)];
    let under = |caller: Rule, stack: &[u64], chain: &[u64]| {
        walk(Arch::Aarch64, &[Rule::TRY_FRAME_POINTER, caller, ROOT], &registers, stack, chain)
    };
    for chain in [&[0x210, 0x310][..], &[0x310]] {
        let frames = under(rule(31, 16, &[(29, -16), (30, -8)], 30), &[0], chain);
        assert_eq!(frames, (vec![0x110, 0x20f, 0x30f], Ok(())));
    }
    let without_record = under(rule(31, 16, &[(30, -8)], 30), &[0, 0x310], &[]);
    assert_eq!(without_record, (vec![0x110, 0x20f], Err(CutReason::NoUnwindInfo)));

    let mut stack = [0; 80];
    (stack[70], stack[71]) = (BASE + 78 * 8, 0x300);
    let trampoline = shared((Conventions::of(Arch::Aarch64).unwrap().signal_rule)());
    assert_eq!(under(trampoline, &stack, &[]), (vec![0x110, 0x210, 0x300], Ok(())));
}

#[test]
fn neither_an_empty_copy_nor_a_rule_that_leads_to_itself_gives_a_caller() {
    assert_eq!(walk_x86(&[plain()], 0, &[], &[]), (vec![0x110], Err(CutReason::StackTooDeep)));
    for circular in [rule(7, 8, &[], 16), rule(7, 0, &[(16, -8)], 16)] {
        assert_eq!(walk_x86(&[circular], 0, &[0x110], &[]), (vec![0x110], Err(CutReason::BadUnwindInfo)));
    }
    // It has made a call, though its rule says that the link register is untouched.
    let registers = [(32, 0x110), (31, BASE), (30, 0x108)];
    let frames = walk(Arch::Aarch64, &[rule(31, 0, &[], 30)], &registers, &[0], &[]);
    assert_eq!(frames, (vec![0x110], Err(CutReason::BadUnwindInfo)));
}

#[test]
fn only_a_child_with_a_stack_of_its_own_begins_in_clone() {
    let rules = [Rule(Step::AfterClone(plain().into())), ROOT];
    let after = |result, stack| {
        walk(Arch::X86_64, &rules, &[(16, 0x110), (7, BASE), (0, result), (4, stack)], &[0x210], &[])
    };
    assert_eq!(after(0, BASE), (vec![0x110], Ok(())));
    assert_eq!([after(77, BASE), after(0, 0)], [(); 2].map(|()| (vec![0x110, 0x20f], Ok(()))));
}

#[test]
fn a_switch_without_a_record_leaves_a_marked_gap_and_a_stale_goroutine_is_left_out() {
    let across = |leaves_goroutine, chain: &[u64]| {
        let switch = StackSwitch { has_frame_record: false, leaves_goroutine, goroutine: None };
        walk_x86(&[Rule(Step::Switch(switch)), Rule(Step::GoRoot)], 0x90_0000, &[0], chain)
    };
    assert_eq!(across(false, &[0x210]), (vec![0x110, MISSING, 0x20f], Ok(())));
    assert_eq!(across(false, &[]), (vec![0x110], Err(CutReason::StackSwitch)));
    let (go, switch) = (
        FrameRule { is_go: true, ..(Conventions::of(Arch::X86_64).unwrap().go_rule)(8) },
        StackSwitch { has_frame_record: false, leaves_goroutine: false, goroutine: None },
    );
    let (frames, end) = walk_x86(&[Rule(Step::Switch(switch)), shared(go)], 0x90_0000, &[0], &[0x210; 126]);
    assert_eq!((frames.len(), end), (128, Err(CutReason::ChainLimit)));
    assert_eq!(across(true, &[0x210]), (vec![0x110], Ok(())));
}

#[test]
fn a_chain_alone_skips_one_entry_outside_code_and_only_after_go() {
    let go = shared(FrameRule { is_go: true, ..(Conventions::of(Arch::X86_64).unwrap().go_rule)(8) });
    let follow = |chain: &[u64]| {
        let mut frames = Vec::new();
        follow_chain(chain.iter().copied(), &mut Functions(vec![go.clone(), plain()]), &mut frames);
        frames
    };
    assert_eq!(follow(&[0x110, 0x9999, 0x210]), [0x110, 0x20f]);
    assert_eq!(follow(&[0x110, 0x9999, 0x9999, 0x210]), [0x110]);
    assert_eq!(follow(&[0x210, 0x9999, 0x110]), [0x210]);
}

/// Walks `stack` on x86-64 along `trail`. Returns the new frames, and how it ended.
fn walk_along(rules: &[Rule], rbp: u64, stack: StackCopy<'_>, trail: &mut Trail) -> (Vec<u64>, Walk) {
    let (mut registers, mut frames) = (Registers::NONE, Vec::new());
    [(16, 0x110), (7, BASE), (6, rbp)]
        .into_iter()
        .for_each(|(register, value)| registers.set(register, Some(value)));
    let snapshot = Snapshot { arch: Arch::X86_64, registers, stack, chain: [].into_iter() };
    let walk = unwind(snapshot, &mut Functions(rules.to_vec()), trail, &mut frames);
    (frames, walk)
}

fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn contiguous(bytes: &[u8]) -> StackCopy<'_> {
    StackCopy { bytes, runs: &[], filled: true }
}

#[test]
fn only_the_frames_below_the_outermost_change_are_walked_again() {
    let (rules, mut trail) = ([rule(7, 16, &[(16, -8)], 16), ROOT], Trail::default());
    let mut walk = |returns: [u64; 4], local: u64| {
        let bytes = bytes_of(&returns.map(|address| [local, address]).concat());
        let (frames, walk) = walk_along(&rules, 0, contiguous(&bytes), &mut trail);
        (frames.len(), walk.kept, trail.top().map(|top| (top.top.0, top.anchor.0.0, top.anchor.1)))
    };
    let top = Some((BASE + 64, BASE + 56, 0x240));
    assert_eq!(walk([0x111, 0x122, 0x133, 0x240], 1), (5, 0, top));
    assert_eq!(walk([0x111, 0x122, 0x133, 0x240], 2), (1, 4, top));
    assert_eq!(walk([0x111, 0x155, 0x133, 0x240], 2), (3, 2, top));
    assert_eq!(walk([0x111, 0x155, 0x999, 0x240], 2), (3, 0, None));
}

#[test]
fn a_hole_is_passed_over_unless_it_has_a_return_address_and_nothing_lies_beyond_a_whole_stack() {
    let (rules, bytes) = ([plain(), rule(7, 0x1000, &[(16, -8)], 16), ROOT], bytes_of(&[0x210, 0x310]));
    let end = |second: u64, limit: u64, filled| {
        let run = |address, start, length| StackRun { address: Address(address), start, length };
        let runs = [run(BASE, 0, 8), run(second, 8, 8), run(limit, 16, 0)];
        walk_along(&rules, 0, StackCopy { bytes: &bytes, runs: &runs, filled }, &mut Trail::default()).1.end
    };
    assert_eq!(end(BASE + 0x1000, BASE + 0x2000, false), Ok(()));
    assert_eq!(end(BASE + 0x100, BASE + 0x2000, true), Err(CutReason::StackUnreadable));
    assert_eq!(end(BASE + 0x100, BASE + 0x200, true), Err(CutReason::StackTooDeep));
    assert_eq!(end(BASE + 0x100, BASE + 0x200, false), Err(CutReason::BadUnwindInfo));
}

#[test]
fn a_stack_of_more_frames_than_a_recording_holds_is_cut_also_if_it_grows_to_that() {
    let (rules, mut trail) = ([plain(), rule(7, 800, &[(16, -8)], 16), ROOT], Trail::default());
    let mut words = vec![0x120; LONGEST_WALK + 50];
    words.push(0x320);
    // The first time, one large frame stands in the place of a hundred.
    for (first, end, length) in
        [(0x220, Ok(()), LONGEST_WALK - 47), (0x120, Err(CutReason::StackTooDeep), LONGEST_WALK)]
    {
        words[0] = first;
        let (frames, walk) = walk_along(&rules, 0, contiguous(&bytes_of(&words)), &mut trail);
        assert_eq!((walk.end, frames.len(), walk.kept), (end, length, 0));
    }
}

/// A word that is likely to be a return address or a frame pointer.
fn likely_word() -> impl Strategy<Value = u64> + Clone {
    let addresses = prop::sample::select(&[0x120, 0x130, 0x220, 0x320, 0x420, 0x520, 0x620][..]);
    prop_oneof![3 => addresses, 1 => (1u64..24).prop_map(|word| BASE + 8 * word)]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    #[test]
    fn a_trail_never_changes_the_result(
        mut stack in prop::collection::vec(likely_word(), 24),
        changes in prop::collection::vec((0usize..24, likely_word(), 1u64..12), 1..12),
    ) {
        let saves_frame_pointer = rule(7, 16, &[(6, -16), (16, -8)], 16);
        let counts_from_rbx = rule(3, 8, &[(16, -8)], 16);
        let saves_rbx = rule(7, 16, &[(3, -16), (16, -8)], 16);
        let rules = [plain(), with_frame_pointer(), saves_frame_pointer, saves_rbx, counts_from_rbx, ROOT];
        let (mut trail, mut last) = (Trail::default(), Vec::new());
        for (index, word, rbp) in changes {
            stack[index] = word;
            let (bytes, rbp) = (bytes_of(&stack), BASE + 8 * rbp);
            let (expected, alone) = walk_along(&rules, rbp, contiguous(&bytes), &mut Trail::default());
            let (inner, walk) = walk_along(&rules, rbp, contiguous(&bytes), &mut trail);
            last = [&inner[..], &last[last.len() - walk.kept..]].concat();
            prop_assert_eq!((&last, walk.end), (&expected, alone.end));
        }
    }

    #[test]
    fn any_stack_ends(
        rbp in prop_oneof![BASE..BASE + 256, any::<u64>()],
        stack in prop::collection::vec(prop_oneof![0u64..0x600, BASE..BASE + 256, any::<u64>()], 0..40),
    ) {
        let signal = shared((Conventions::of(Arch::X86_64).unwrap().signal_rule)());
        let rules = [with_frame_pointer(), plain(), Rule::TRY_FRAME_POINTER, signal];
        let (frames, _) = walk_x86(&rules, rbp, &stack, &stack);
        prop_assert!(!frames.is_empty() && frames.len() <= 2500);
    }
}
