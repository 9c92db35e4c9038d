//! Checking addresses and symbol files against where the recorded kernel was loaded.

use stallscope_types::{Address, KernelText, MissReason};

/// Modules must be within reach of a direct call from the kernel's image.
const MODULE_REACH_64: u64 = 2 << 30;
/// 32-bit Arm and PowerPC load them just below it, and the others anywhere above.
const MODULE_REACH_32: u64 = 256 << 20;

/// Why a kernel-mode address that lies in no known code has no name. Where modules get loaded, one
/// may have come and gone. Anywhere else, the address itself is wrong.
pub fn stray_reason(
    address: Address,
    text_start: Address,
    modules: impl IntoIterator<Item = Address>,
) -> MissReason {
    let (address, text) = (address.0, text_start.0);
    let near_image = match u32::try_from(text) {
        Ok(_) => {
            text >= 1 << 31
                && (text - MODULE_REACH_32..1 << 32).contains(&address)
                && is_code_address_32(address)
        }
        Err(_) => address.abs_diff(text) < MODULE_REACH_64,
    };
    if near_image
        || is_code_address_32(address)
            && modules.into_iter().any(|module| address.abs_diff(module.0) < MODULE_REACH_32)
    {
        MissReason::KernelModuleUnloaded
    } else {
        MissReason::KernelAddressInvalid
    }
}

/// No 32-bit kernel has code in the first gigabyte, nor in the 2 MiB below the middle of the address
/// space, which lie above Arm's modules when that kernel starts in the middle.
fn is_code_address_32(address: u64) -> bool {
    address >= 1 << 30 && !(0x7fe0_0000..0x8000_0000).contains(&address)
}

/// Whether a kernel on `machine` could run at `address` at all, wherever it was loaded.
pub fn is_kernel_address(machine: &str, address: Address) -> bool {
    match machine {
        "x86_64" | "aarch64" | "arm64" | "ppc64" | "ppc64le" | "riscv64" | "mips64" | "loongarch64" => {
            address.0 >= 1 << 63
        }
        "ppc" | "mips" => address.0 >= 1 << 31,
        _ if machine.starts_with("arm") || machine.ends_with("86") => is_code_address_32(address.0),
        _ => true,
    }
}

/// The KASLR offset of the recorded kernel from the addresses in a symbol file, if the file can be that kernel.
///
/// `ends` are the places at which the file's kernel could be said to end. Two builds often start
/// at the same address, so the size is compared too; and a kernel that was moved can be recognised
/// by nothing else.
pub(super) fn slide(
    text: &KernelText,
    anchor: Address,
    ends: &[Address],
    same_build: bool,
) -> Result<u64, String> {
    let slide = text.start.0.wrapping_sub(anchor.0);
    let same_size = text
        .end
        .filter(|_| !ends.is_empty())
        .map(|end| ends.iter().any(|candidate| candidate.0.wrapping_add(slide) == end.0));
    match same_size {
        _ if same_build => Ok(slide),
        Some(true) => Ok(slide),
        None if slide == 0 => Ok(0),
        Some(false) => Err(format!(
            "another kernel: its code takes {:#x} bytes, and the recorded one's {:#x}",
            ends[0].0.wrapping_sub(anchor.0),
            text.end.unwrap_or_default().0.wrapping_sub(text.start.0)
        )),
        None => Err(format!(
            "another kernel or another boot: it has {} at {:#x}, and the recording at {:#x}",
            text.anchor, anchor.0, text.start.0
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_addresses_are_told_from_those_of_a_module_that_is_gone() {
        use MissReason::{KernelAddressInvalid as Invalid, KernelModuleUnloaded as Unloaded};
        for (text, address, reason) in [
            (0xc000_0000, 0x7fff_f7fa, Invalid),
            (0x8010_0000, 0x7fff_f7fa, Invalid),
            (0x8000_8000, 0x7f00_1000, Unloaded),
            (0xc000_0000, 0xbf00_1000, Unloaded),
            (0xc000_0000, 0xe100_0000, Unloaded),
            (0xffff_ffff_8100_0000, 0x7fff_f7fa, Invalid),
            (0xffff_ffff_8100_0000, 0xffff_8880_0000_0000, Invalid),
            (0xffff_ffff_8100_0000, 0xffff_ffff_c010_0000, Unloaded),
            (0x10_0000, 0x7fff_f7fa, Invalid),
        ] {
            assert_eq!(
                stray_reason(Address(address), Address(text), []),
                reason,
                "{address:#x} with text at {text:#x}"
            );
        }
    }

    #[test]
    fn a_symbol_file_must_fit_the_recorded_kernel() {
        let text = |end: Option<u64>| KernelText {
            anchor: "_text".into(),
            start: Address(0x5000),
            end: end.map(Address),
        };
        let fit =
            |end, anchor, file_end| slide(&text(end), Address(anchor), &[Address(file_end)], false).ok();
        assert_eq!(fit(Some(0x5800), 0x5000, 0x5800), Some(0));
        assert_eq!(fit(Some(0x5800), 0x1000, 0x1800), Some(0x4000));
        assert_eq!(fit(Some(0x5800), 0x5000, 0x5900), None);
        assert_eq!(fit(None, 0x5000, 0x5900), Some(0));
        assert_eq!(fit(None, 0x1000, 0x1800), None);
    }
}
