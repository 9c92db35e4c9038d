//! A running JVM, and what has been read of its code and its methods.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use stallscope_binaries::unwind::CallerFrame;
use stallscope_types::{Address, Language, MissReason};

use super::blob::{Blob, Kind};
use super::code_cache::CodeCache;
use super::freshness::{Freshness, Seen};
use super::method::Method;
use super::site::Site;
use super::vm_structs::VmStructs;
use crate::{Frame, Memory, Moment};

/// After so many readings, all are dropped.
const MOST_READINGS: usize = 200_000;
/// The interpreter's frame pointer is no further above its stack pointer.
const LARGEST_FRAME: u64 = 1 << 20;

/// A blob, with its sites by their addresses and by whether a thread was interrupted there.
struct KnownBlob {
    seen: Seen<Rc<Blob>>,
    sites: FxHashMap<(u64, bool), Rc<Site>>,
}

pub(super) struct Vm {
    structs: Rc<VmStructs>,
    pub(super) version: u32,
    /// Where a method returns to that the JVM's own code has called.
    pub(super) call_stub_return: Address,
    cache: CodeCache,
    freshness: Freshness,
    /// By the start of their code.
    blobs: BTreeMap<u64, KnownBlob>,
    methods: FxHashMap<u64, Seen<Method>>,
    readings: usize,
}

impl Vm {
    /// `sweeper` is the address of the count of its passes.
    pub(super) fn new(
        memory: &dyn Memory,
        structs: Rc<VmStructs>,
        version: u32,
        sweeper: Option<u64>,
    ) -> Option<Self> {
        let (blobs, methods, readings) = Default::default();
        Some(Self {
            call_stub_return: Address(structs.pointer(memory, "StubRoutines::_call_stub_return_address")?),
            cache: CodeCache::read(memory, &structs)?,
            freshness: Freshness::new(memory, &structs, version, sweeper)?,
            structs,
            version,
            blobs,
            methods,
            readings,
        })
    }

    pub(super) fn has_code_at(&self, address: Address) -> bool {
        self.cache.contains(address.0)
    }

    fn count_reading(&mut self) {
        self.readings += 1;
        if self.readings > MOST_READINGS {
            (self.blobs, self.methods, self.readings) = Default::default();
        }
    }

    /// The blob around `address`, and whether it is sure to be the one that was there at the sample.
    pub(super) fn blob(&mut self, moment: Moment<'_>, Address(address): Address) -> Option<(Rc<Blob>, bool)> {
        let known = self.blobs.range(..=address).next_back().map(|(_, known)| &known.seen);
        let known = known.filter(|seen| seen.value.code.contains(&address));
        if let Some(seen) = known.filter(|seen| !self.freshness.is_outdated(moment, seen)) {
            return Some((Rc::clone(&seen.value), seen.is_sure(moment)));
        }
        let earlier = known.map(|seen| Rc::clone(&seen.value));
        let (seen, sites) = earlier
            .as_ref()
            .and_then(|blob| self.blobs.remove(&blob.code.start))
            .map(|it| (it.seen, it.sites))
            .unzip();
        let (cache, structs, is_covered) = (&self.cache, &self.structs, self.freshness.covers_code);
        let seen = self.freshness.observe(moment, (seen, is_covered), || {
            let blob = Blob::read(moment.memory, structs, cache.blob_around(moment.memory, address)?)?;
            blob.code.contains(&address).then(|| Rc::new(blob))
        })?;
        let found = (Rc::clone(&seen.value), seen.is_sure(moment));
        let sites = sites.filter(|_| earlier.as_ref() == Some(&found.0));
        if sites.is_none() {
            self.count_reading();
        }
        self.blobs.extract_if(found.0.code.clone(), |_, _| true).for_each(drop);
        self.blobs.insert(found.0.code.start, KnownBlob { seen, sites: sites.unwrap_or_default() });
        Some(found)
    }

    /// The site at `address` in `blob`, where a thread was interrupted or else will return to.
    pub(super) fn site(
        &mut self,
        moment: Moment<'_>,
        blob: &Blob,
        address: Address,
        is_interrupted: bool,
    ) -> Option<Rc<Site>> {
        let (key, memory) = ((address.0, is_interrupted), moment.memory);
        let known = self.blobs.get_mut(&blob.code.start)?;
        if let Some(site) = known.sites.get(&key) {
            return Some(Rc::clone(site));
        }
        let site =
            Rc::new(Site::read(memory, (&self.structs, self.version), blob, address.0, is_interrupted)?);
        // It may have been freed meanwhile.
        Blob::read(memory, &self.structs, self.cache.blob_around(memory, address.0)?)
            .filter(|now| now == blob)?;
        known.sites.insert(key, Rc::clone(&site));
        self.count_reading();
        Some(site)
    }

    /// The method at `address`, if it is sure to be the one that was there at the sample.
    pub(super) fn method(&mut self, moment: Moment<'_>, address: u64) -> Option<&Method> {
        if self.methods.get(&address).is_none_or(|seen| self.freshness.is_outdated(moment, seen)) {
            let earlier = self.methods.remove(&address);
            if earlier.is_none() {
                self.count_reading();
            }
            let read = || Method::read(moment.memory, &self.structs, self.version, address);
            self.methods.insert(address, self.freshness.observe(moment, (earlier, true), read)?);
        }
        self.methods.get(&address).filter(|seen| seen.is_sure(moment)).map(|seen| &seen.value)
    }

    /// What stands for a frame that has no name.
    pub(super) fn gap(&self, moment: Moment<'_>) -> Frame {
        let is_replaced = self.freshness.is_in_doubt(moment) || !self.freshness.covers_code;
        Frame::Gap(
            Language::Java,
            if is_replaced { MissReason::CodeReplaced } else { MissReason::RuntimeUnreadable },
        )
    }

    /// Appends the frames at a `site` in `blob`.
    pub(super) fn name(
        &mut self,
        moment: Moment<'_>,
        blob: &Blob,
        site: Option<&Site>,
        out: &mut Vec<Frame>,
    ) {
        match (&blob.kind, site) {
            (Kind::Method(_), None) => out.push(self.gap(moment)),
            (Kind::Method(_), Some(site)) => out.extend(site.scopes.iter().map(|(method, index)| {
                self.method(moment, *method)
                    .map(|method| method.frame(*index))
                    .unwrap_or_else(|| self.gap(moment))
            })),
            _ => out.push(Frame::At(Rc::clone(&blob.stub), 0)),
        }
    }

    /// Whether a call from generated code can return as `caller` says.
    pub(super) fn can_return_to(&mut self, moment: Moment<'_>, caller: &CallerFrame) -> bool {
        let address = caller.address;
        let Some((blob, _)) = self.has_code_at(address).then(|| self.blob(moment, address)).flatten() else {
            return false;
        };
        match &blob.kind {
            _ if blob.kind == Kind::Interpreter || address == self.call_stub_return => {
                caller.frame_pointer.is_some_and(|record| {
                    record % 8 == 0 && record.wrapping_sub(caller.stack_pointer) < LARGEST_FRAME
                })
            }
            Kind::Method(method) if address.0 >= method.stubs => true,
            _ => {
                let site = self.site(moment, &blob, address, false);
                site.is_some_and(|site| site.has_descriptor || site.follows_call) || blob.has_return_barrier()
            }
        }
    }
}
