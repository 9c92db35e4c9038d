//! Lists of symbols: the kernel's, and those that runtimes write for generated code.

use stallscope_binaries::jit::JitSymbols;
use stallscope_binaries::kernel::SymbolList;
use stallscope_types::{Address, Arch, Pid, Timestamp};

use crate::Saved;

/// The ends of the address space, and places that the seeds have names for.
fn addresses() -> impl Iterator<Item = Address> {
    [0, 0x1000, 0x2010, 0xffff_ffff_8100_0010, 0xffff_ffff_c000_0010, u64::MAX].into_iter().map(Address)
}

/// A copy of `/proc/kallsyms`. Counts the addresses that get a name.
pub fn kallsyms(input: &[u8]) -> usize {
    let Ok(list) = SymbolList::read(&Saved::new("kallsyms", input).path) else { return 0 };
    list.kernel_text();
    addresses().filter_map(|address| list.find(address)).count()
}

/// A `perf-PID.map`. Counts the addresses that get a name.
pub fn perf_map(input: &[u8]) -> usize {
    generated("perf-1.map", input)
}

/// A `jit-PID.dump`. Counts the addresses that get a name.
pub fn jitdump(input: &[u8]) -> usize {
    generated("jit-1.dump", input)
}

/// The file is read twice, as one that grows is.
fn generated(name: &str, input: &[u8]) -> usize {
    let saved = Saved::new(name, &input[..input.len() / 2]);
    let finder = saved.finder();
    let mut symbols = JitSymbols::recorded(&finder, Pid(1), None);
    symbols.add_dump(&finder, "jit-1.dump".as_ref(), true);
    symbols.refresh(Timestamp(10));
    std::fs::write(&saved.path, input).unwrap();
    symbols.refresh(Timestamp(20));
    let found = addresses().filter_map(|address| Some((symbols.find(address, Timestamp(30))?.0, address)));
    let rules = |&(function, address): &(usize, Address)| {
        _ = [Arch::X86_64, Arch::Aarch64].map(|arch| symbols.rule(arch, function, address));
    };
    found.inspect(rules).count()
}
