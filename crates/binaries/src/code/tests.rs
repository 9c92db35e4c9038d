//! Address arithmetic on what gcc 12 makes of small functions, with addresses worked out from the source.

use std::rc::Rc;

use stallscope_types::Direction::{Read, ReadWrite, Write};
use stallscope_types::{Arch, Direction, ElfAddress, UnresolvedReason};

use super::*;
use crate::unwind::Registers;

const START: u64 = 0x40_0190;
const BIAS: u64 = 0x5500_0000_0000;
const P: u64 = 0x7000_1000;
const STACK: u64 = 0x7fff_0000;

type Access = (u64, u16, Direction);

fn body(arch: Arch, code: &str) -> Rc<Body> {
    let bytes: Vec<u8> = match arch {
        Arch::Aarch64 => {
            code.split(' ').flat_map(|word| u32::from_str_radix(word, 16).unwrap().to_le_bytes()).collect()
        }
        _ => hex::decode(code.replace(' ', "")).unwrap(),
    };
    Rc::new(Body::decode(arch, ElfAddress(START)..ElfAddress(START + bytes.len() as u64), &bytes).unwrap())
}

/// The accesses around a sample before instruction `index`. Registers that are not given hold rubbish.
fn replay(
    body: Rc<Body>,
    index: usize,
    given: &[(u8, u64)],
    stack: &[u64],
) -> Result<Vec<Found>, UnresolvedReason> {
    let mut registers = Registers::from_perf(body.arch, |number| Some(0xdead_0000 + u64::from(number)));
    registers.set(body.stack_pointer(), Some(STACK));
    given.iter().for_each(|(register, value)| registers.set(*register, Some(*value)));
    let stack: Vec<u8> = stack.iter().flat_map(|word| word.to_le_bytes()).collect();
    let (address, mut found) = (body.instructions[index].address, Vec::new());
    Window::new(body, address, false)
        .unwrap()
        .replay(&Moment { registers, stack: &stack, bias: BIAS }, &mut found)?;
    Ok(found)
}

fn accesses(found: Result<Vec<Found>, UnresolvedReason>) -> Result<Vec<Access>, UnresolvedReason> {
    Ok(found?.iter().map(|found| (found.address.0, found.size, found.direction)).collect())
}

fn on_arm(code: &str, index: usize, given: &[(u8, u64)]) -> Result<Vec<Access>, UnresolvedReason> {
    accesses(replay(body(Arch::Aarch64, &format!("{code} d65f03c0")), index, given, &[]))
}

#[test]
fn aarch64_addressing_modes_give_address_size_and_direction() {
    let minus_three = 0xffff_fffd;
    let check = |source: &str, code: &str, index: usize, given: &[(u8, u64)], expected: &[Access]| {
        assert_eq!(on_arm(code, index, given), Ok(expected.to_vec()), "{source}");
    };
    check("ints[u] = 0", "b821581f", 1, &[(0, P), (1, 0xffff_0000_0000_0005)], &[(P + 20, 4, Write)]);
    check("shorts[i]", "78a1d800", 0, &[(0, P), (1, minus_three)], &[(P - 6, 2, Read)]);
    check(
        "bytes[n]++",
        "38616802 11000442 38216802",
        1,
        &[(0, P), (1, 7)],
        &[(P + 7, 1, Read), (P + 7, 1, Write)],
    );
    check("p[2] = a, p[3] = b", "a9010801", 1, &[(0, P)], &[(P + 16, 16, Write)]);
    check(
        "vectors[1] = vectors[0]",
        "3dc00000 3d800400",
        1,
        &[(0, P)],
        &[(P, 16, Read), (P + 16, 16, Write)],
    );
    check("p[-1] = a", "f81f8001", 1, &[(0, P)], &[(P - 8, 8, Write)]);
    check("*p++ = 0", "f800841f", 1, &[(0, P + 8)], &[(P, 8, Write)]);
    check("*++p", "f8408c01", 1, &[(0, P + 8)], &[(P + 8, 8, Read)]);
    check("fetch_add", "f8e20001", 1, &[(0, P)], &[(P, 8, ReadWrite)]);
    check("compare_exchange", "88e3fc02", 1, &[(0, P)], &[(P, 4, ReadWrite)]);
    check("a store with release", "489ffc01", 1, &[(0, P)], &[(P, 2, Write)]);
    check(
        "fetch_add without LSE, after a round that failed",
        "aa0003e1 c85ffc20 91000402 c803fc22 35ffffa3",
        2,
        &[(1, P)],
        &[(P, 8, Write), (P, 8, Read)],
    );
}

#[test]
fn aarch64_registers_are_followed_back_and_forth() {
    let slot_count = "8b21d001 f9400420 91000400 f9000420";
    assert_eq!(on_arm(slot_count, 2, &[(1, P + 48)]), Ok(vec![(P + 56, 8, Read), (P + 56, 8, Write)]));
    let global = BIAS + 0x41_fff0;
    let counter = "f00000e0 913fc000 f9400c01 91000421 f9000c01";
    assert_eq!(on_arm(counter, 3, &[(0, global)]), Ok(vec![(global + 24, 8, Read), (global + 24, 8, Write)]));
}

#[test]
fn a_loop_is_followed_through_its_branch_and_known_to_sweep() {
    let fill = body(Arch::Aarch64, "aa0003e2 91002000 f900005f eb00003f 54ffff81 d65f03c0");
    assert_eq!(accesses(replay(Rc::clone(&fill), 3, &[(0, P + 8), (2, P)], &[])), Ok(vec![(P, 8, Write)]));
    let fill = body(Arch::Aarch64, "f800841f eb00003f 54ffffc1 d65f03c0");
    let found = replay(fill, 1, &[(0, P + 8)], &[]).unwrap();
    assert!(matches!(found[..], [Found { sweeps: true, is_culprit: true, .. }]), "{found:?}");
    // lock addq $1,8(%rdi) ends the loop but for its jump.
    let counter = body(Arch::X86_64, "90 f04883470801 ebf7");
    let found = replay(counter, 0, &[(5, P)], &[]).unwrap();
    assert!(
        matches!(found[..], [Found { size: 8, direction: ReadWrite, sweeps: false, is_culprit: true, address, .. }] if address.0 == P + 8),
        "{found:?}"
    );
}

#[test]
fn what_the_registers_no_longer_hold_is_not_guessed() {
    assert_eq!(on_arm("f9400000 f9400000", 2, &[(0, P)]), Err(UnresolvedReason::RegistersLost));
    assert_eq!(on_arm("f8e20000", 1, &[(0, P)]), Err(UnresolvedReason::RegistersLost));
    assert_eq!(on_arm("91000400 91000400", 1, &[]), Err(UnresolvedReason::NoAccess));
    let thread_local = body(Arch::X86_64, "6448830425f8ffffff01 c3");
    assert_eq!(replay(thread_local, 1, &[], &[]), Err(UnresolvedReason::UnsampledRegister));
}

#[test]
fn unoptimised_code_finds_its_pointer_in_the_stack_copy() {
    // slot->count++, with slot at -8(%rbp). The load of the count has overwritten the pointer.
    let code = body(Arch::X86_64, "488b45f8 488b4008 488d5001 488b45f8 48895008 c3");
    assert_eq!(
        accesses(replay(code, 2, &[(6, STACK + 16)], &[0, P, 0])),
        Ok(vec![(P + 8, 8, Read), (P + 8, 8, Write)])
    );
}

#[test]
fn the_other_arm_of_a_branch_in_a_loop_is_not_taken_for_the_way_here() {
    // do { if (id) misses++; else hits++; } while (--n), with the test of `id` in the middle.
    let code = body(Arch::X86_64, "eb0b f04883470801 83e801 7410 4885db 75f0 f048830701 83e801 75f1 90 c3");
    assert_eq!(accesses(replay(Rc::clone(&code), 7, &[(5, P)], &[])), Ok(vec![(P, 8, ReadWrite)]));
    assert_eq!(accesses(replay(code, 2, &[(5, P)], &[])), Ok(vec![(P + 8, 8, ReadWrite)]));
}
