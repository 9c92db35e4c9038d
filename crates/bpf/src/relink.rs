//! Loading a program of an object for a `uprobe_multi` link, which aya does not know of.
//!
//! The kernel must be told of such a link when the program is loaded. So the object is parsed once more, its program is
//! pointed at the maps that aya has made, and the result is loaded here.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use aya::maps::{Map, MapData};
use aya::{Btf, Ebpf};

use crate::BpfError;
use crate::syscall::{self, Functions};

fn data(map: &Map) -> Option<&MapData> {
    match map {
        Map::Array(data)
        | Map::ArrayOfMaps(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::PerCpuArray(data)
        | Map::PerfEventArray(data)
        | Map::RingBuf(data) => Some(data),
        _ => None,
    }
}

/// The program `name` of the aligned `elf`, which is `loaded` with all its maps. It is for a link, or else for perf events.
pub(crate) fn probe_program(
    loaded: &Ebpf,
    elf: &[u8],
    name: &str,
    for_link: bool,
) -> Result<OwnedFd, BpfError> {
    let mut object = aya_obj::Object::parse(elf).map_err(BpfError::new)?;
    let features = aya::features().btf().ok_or_else(|| BpfError::missing("support for", "BTF"))?;
    let types = object.fixup_and_sanitize_btf(features).map_err(BpfError::new)?.map(Btf::to_bytes);
    let types = syscall::load_types(&types.unwrap_or_default())?;
    object.relocate_btf(&Btf::from_sys_fs().map_err(BpfError::new)?).map_err(BpfError::new)?;

    let definitions = std::mem::take(&mut object.maps);
    let maps = definitions.iter().filter_map(|(name, definition)| {
        Some((name.as_str(), data(loaded.map(name)?)?.fd().as_fd().as_raw_fd(), definition))
    });
    let code_sections = object.functions.keys().map(|(section, _)| *section).collect();
    object.relocate_maps(maps, &code_sections).map_err(BpfError::new)?;
    object.relocate_calls(&code_sections).map_err(BpfError::new)?;

    let function =
        object.programs.get(name).and_then(|program| object.functions.get(&program.function_key()));
    let function = function.ok_or_else(|| BpfError::missing("program", name))?;
    let instructions = function.instructions.iter().map(|it| {
        let (registers, offset) = (it.dst_reg() | it.src_reg() << 4, it.off.cast_unsigned());
        u64::from(it.code)
            | u64::from(registers) << 8
            | u64::from(offset) << 16
            | u64::from(it.imm.cast_unsigned()) << 32
    });
    let starts: Vec<[u32; 2]> =
        function.func_info.func_info.iter().map(|it| [it.insn_off, it.type_id]).collect();
    let functions = Functions { types: types.as_fd(), starts: &starts };
    Ok(syscall::load(&Vec::from_iter(instructions), Some(functions), for_link)?)
}
