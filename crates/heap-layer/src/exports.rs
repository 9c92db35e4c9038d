//! Taking back a symbol that we export.
//!
//! A hook must not exist where its function does not. A program might take `sdallocx` for a sign of jemalloc, and a C++
//! plug-in that a C program loads must get the `operator new` that it comes with. That is known only once the program
//! is loaded, so we then clear the value in our own symbol table, and the loader passes over a symbol without one.

use core::ffi::{CStr, c_char};

use crate::sys;

const DT_NULL: usize = 0;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;

/// `Elf64_Sym`.
#[repr(C)]
struct Symbol {
    name: u32,
    kind_and_section: u32,
    value: u64,
    size: u64,
}

unsafe extern "C" {
    static __ehdr_start: u8;
    static _DYNAMIC: [usize; 2];
}

/// Where the layer is loaded.
pub(crate) fn base() -> usize {
    (&raw const __ehdr_start).expose_provenance()
}

fn table<T>(tag: usize) -> Option<*mut T> {
    // SAFETY: the entries are read up to the one that ends them.
    let entries = (0..).map(|index| unsafe { (&raw const _DYNAMIC).wrapping_add(index).read() });
    let [_, address] = entries.take_while(|[tag, _]| *tag != DT_NULL).find(|[own, _]| *own == tag)?;
    // glibc relocates the entries, and musl does not.
    Some(core::ptr::with_exposed_provenance_mut(if address < base() { address + base() } else { address }))
}

pub(crate) fn withdraw(name: &CStr) -> Option<()> {
    let (symbols, names, hash) =
        (table::<Symbol>(DT_SYMTAB)?, table::<c_char>(DT_STRTAB)?, table::<u32>(DT_HASH)?);
    // SAFETY: these are the linker's tables. The second word of the hash table counts the symbols, and the layer is linked
    // with its code on pages of its own.
    unsafe {
        let mut all = (0..*hash.add(1) as usize).map(|index| symbols.add(index));
        let symbol = all.find(|symbol| CStr::from_ptr(names.add((**symbol).name as usize)) == name)?;
        let value = &raw mut (*symbol).value;
        sys::with_writable_page(value.addr(), || value.write_volatile(0));
    }
    Some(())
}
