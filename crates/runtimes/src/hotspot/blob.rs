//! The header of one piece of generated code.

use std::ops::Range;
use std::rc::Rc;

use stallscope_types::Language;

use super::vm_structs::VmStructs;
use crate::memory::Fields;
use crate::{Function, Memory};

const LARGEST_FRAME_WORDS: u32 = 1 << 16;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Blob {
    /// From its first instruction to its end.
    pub(super) code: Range<u64>,
    /// The size of its frame, with the return address. Zero if it has no fixed one.
    pub(super) frame_bytes: u64,
    /// What the JVM calls it.
    pub(super) stub: Rc<Function>,
    pub(super) kind: Kind,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Interpreter,
    Method(CompiledMethod),
    Stub,
}

/// An `nmethod`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct CompiledMethod {
    pub(super) compile_id: u32,
    /// The address of its `Method`.
    pub(super) method: u64,
    /// Where its own instructions end. The stubs that follow include those that a deoptimised frame returns to.
    pub(super) stubs: u64,
    /// Where such a frame keeps the return address that it had.
    pub(super) original_return: u64,
    /// Its `PcDesc`s, the scopes that those point to, and the table of methods that those point to.
    pub(super) descriptors: Range<u64>,
    pub(super) scopes: u64,
    pub(super) metadata: u64,
}

/// The fields of a blob by their names.
struct Header<'a> {
    address: u64,
    fields: Fields,
    structs: &'a VmStructs,
}

impl Header<'_> {
    fn word(&self, name: &str) -> Option<u64> {
        self.fields.word(self.structs.field(name)?)
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.fields.u32(self.structs.field(name)?)
    }

    /// The address that is so far from `base` as the field `name` says.
    fn from(&self, base: u64, name: &str) -> Option<u64> {
        base.checked_add(self.number(name)?.into())
    }

    fn metadata(&self) -> Option<u64> {
        match (self.word("CodeBlob::_mutable_data"), self.structs.field("nmethod::_immutable_data")) {
            (Some(data), _) => self.from(data, "CodeBlob::_relocation_size"),
            (None, Some(_)) => {
                let offset = self.fields.u16(self.structs.field("nmethod::_metadata_offset")?)?;
                self.from(self.address, "CodeBlob::_data_offset")?.checked_add(offset.into())
            }
            (None, None) => self.from(self.address, "nmethod::_metadata_offset"),
        }
    }

    fn method(&self) -> Option<CompiledMethod> {
        // From JDK 23 the debug information lies outside the code cache.
        let data = self.word("nmethod::_immutable_data").unwrap_or(self.address);
        let scopes = self.from(data, "nmethod::_scopes_data_offset");
        let end = self.from(data, "nmethod::_dependencies_offset").or(scopes)?;
        Some(CompiledMethod {
            compile_id: self.number("nmethod::_compile_id")?,
            method: self.word("nmethod::_method").or_else(|| self.word("CompiledMethod::_method"))?,
            stubs: self.from(self.address, "nmethod::_stub_offset")?,
            original_return: self.number("nmethod::_orig_pc_offset")?.into(),
            descriptors: self.from(data, "nmethod::_scopes_pcs_offset")?..end,
            scopes: scopes.or_else(|| self.word("CompiledMethod::_scopes_data_begin"))?,
            metadata: self.metadata()?,
        })
    }
}

impl Blob {
    pub(super) fn read(memory: &dyn Memory, structs: &VmStructs, address: u64) -> Option<Self> {
        let header = Header { address, fields: memory.up_to(address, structs.size("nmethod")?)?, structs };
        let name = memory.c_string(header.word("CodeBlob::_name")?)?;
        let start = header
            .word("CodeBlob::_code_begin")
            .or_else(|| header.from(address, "CodeBlob::_code_offset"))?;
        let frame_words =
            Some(header.number("CodeBlob::_frame_size")?).filter(|words| *words < LARGEST_FRAME_WORDS);
        Some(Self {
            code: start..header.from(address, "CodeBlob::_size")?,
            frame_bytes: 8 * u64::from(frame_words.unwrap_or(0)),
            kind: match name.as_str() {
                "Interpreter" => Kind::Interpreter,
                "nmethod" | "native nmethod" => Kind::Method(header.method()?),
                _ => Kind::Stub,
            },
            stub: Function::stub(Language::Java, &name),
        })
    }

    /// Whether it has the stub that a virtual thread returns to when its next frames are still on the heap.
    pub(super) fn has_return_barrier(&self) -> bool {
        self.stub.name.contains("continuation")
    }
}
