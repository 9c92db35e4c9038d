//! The reader's side of `cgroups.h`.

use std::sync::Arc;

use aya::maps::{HashMap, MapData};
use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::awaited::until_zero;
use crate::object::Plain;
use crate::{BpfError, Object};

/// The program follows a cgroup's parents no further.
const DEEPEST_CGROUP: usize = 32;
/// As many as the program's map holds.
const MAX_PATHS: usize = 4096;

/// The kernel's number for a cgroup, with its hierarchy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CgroupId(pub(super) u64);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Name {
    parent: u64,
    text: [u8; 256],
}

/// The paths of the cgroups that captures refer to.
pub struct Cgroups {
    names: HashMap<MapData, u64, Plain<Name>>,
    paths: FxHashMap<CgroupId, Arc<str>>,
}

impl Cgroups {
    pub(super) fn new(object: &mut Object) -> Result<Self, BpfError> {
        Ok(Self { names: object.take("cgroup_names")?, paths: FxHashMap::default() })
    }

    /// The path of a cgroup from the host's root, unless the program had no room to note it.
    pub fn path(&mut self, id: CgroupId) -> Option<&Arc<str>> {
        if !self.paths.contains_key(&id) {
            let path = self.read(id)?;
            if self.paths.len() >= MAX_PATHS {
                self.paths.clear();
            }
            self.paths.insert(id, path.into());
        }
        self.paths.get(&id)
    }

    fn read(&self, CgroupId(mut id): CgroupId) -> Option<String> {
        let mut path = String::new();
        for _ in 0..DEEPEST_CGROUP {
            let Plain(Name { parent, text }) = self.names.get(&id, 0).ok()?;
            if std::mem::replace(&mut id, parent) == parent {
                return Some(if path.is_empty() { "/".to_owned() } else { path });
            }
            path = format!("/{}{path}", until_zero(&text));
        }
        None
    }
}
