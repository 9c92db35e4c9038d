//! What the kernel's GPU drivers say about each open file of theirs, in `/proc/PID/fdinfo`.

use std::collections::BTreeMap;

use crate::{Host, Process, numbered_entries};

/// Where the devices of GPUs and of other accelerators are.
pub const DRM_DIRECTORIES: [&str; 2] = ["/dev/dri/", "/dev/accel/"];

/// A client's totals on one class of engines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DrmEngine {
    /// The nanoseconds in which they worked for it.
    pub busy: Option<u64>,
    /// The cycles in which they did.
    pub cycles: Option<u64>,
    /// The cycles that have passed, on the same clock.
    pub total_cycles: Option<u64>,
    /// The most cycles in a second.
    pub max_hertz: Option<u64>,
    /// How many engines the class has, unless it is one.
    pub capacity: Option<u64>,
}

/// One open file. Descriptors that were duplicated or inherited show the same client.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DrmClient {
    /// The driver.
    pub driver: String,
    /// The device's PCI address.
    pub device: Option<String>,
    /// Its number on that device.
    pub id: Option<u64>,
    /// Its engines, by name.
    pub engines: BTreeMap<String, DrmEngine>,
    /// Its bytes in all regions of memory.
    pub memory: Option<u64>,
}

fn quantity(text: &str) -> Option<u64> {
    let mut parts = text.split_whitespace();
    let number: u64 = parts.next()?.parse().ok()?;
    number.checked_mul(match parts.next() {
        None | Some("ns" | "Hz") => 1,
        Some("KiB") => 1 << 10,
        Some("MiB") => 1 << 20,
        Some("KHz") => 1000,
        Some("MHz") => 1_000_000,
        Some(_) => return None,
    })
}

impl DrmClient {
    /// Reads the text of an fdinfo file, if it is a GPU driver's.
    pub fn parse(text: &str) -> Option<Self> {
        type Field = fn(&mut DrmEngine) -> &mut Option<u64>;
        // A prefix comes before the shorter ones that it starts with.
        const ENGINE: [(&str, Field); 5] = [
            ("engine-capacity-", |engine| &mut engine.capacity),
            ("engine-", |engine| &mut engine.busy),
            ("total-cycles-", |engine| &mut engine.total_cycles),
            ("cycles-", |engine| &mut engine.cycles),
            ("maxfreq-", |engine| &mut engine.max_hertz),
        ];
        // Drivers give up to three sizes of one region, and the last of these is the nearest to what it takes up.
        const MEMORY: [&str; 3] = ["total-", "memory-", "resident-"];
        let (mut client, mut regions) = (Self::default(), BTreeMap::new());
        for (key, value) in text.lines().filter_map(|line| line.strip_prefix("drm-")?.split_once(':')) {
            let of_engine =
                ENGINE.iter().find_map(|(prefix, field)| Some((key.strip_prefix(prefix)?, field)));
            let of_region = MEMORY
                .iter()
                .enumerate()
                .find_map(|(rank, prefix)| Some((key.strip_prefix(prefix)?, (rank, quantity(value)?))));
            match (key, of_engine, of_region) {
                ("driver", ..) => client.driver = value.trim().to_owned(),
                ("pdev", ..) => client.device = Some(value.trim().to_owned()),
                ("client-id", ..) => client.id = quantity(value),
                (_, Some((name, field)), _) => {
                    *field(client.engines.entry(name.to_owned()).or_default()) = quantity(value)
                }
                (_, _, Some((name, size))) => {
                    _ = regions.entry(name).and_modify(|known| *known = size.max(*known)).or_insert(size)
                }
                _ => {}
            }
        }
        client.memory = regions.into_values().map(|(_, bytes)| bytes).reduce(u64::saturating_add);
        (!client.driver.is_empty()).then_some(client)
    }
}

impl Host {
    /// Whether it has a GPU or an accelerator that programs can use. A device that only drives a display has no
    /// render node.
    pub fn has_drm_devices(&self) -> bool {
        let names = ["sys/class/drm", "sys/class/accel"]
            .into_iter()
            .filter_map(|class| self.path(class).read_dir().ok())
            .flatten()
            .flatten();
        names.map(|entry| entry.file_name()).any(|name| {
            [&b"renderD"[..], b"accel"].iter().any(|start| name.as_encoded_bytes().starts_with(start))
        })
    }
}

impl Process {
    /// Its descriptors whose paths begin with one of `prefixes`, if we may see them.
    pub fn descriptors_of(&self, prefixes: &[&str]) -> Vec<u32> {
        let directory = self.directory.join("fd");
        let is_wanted = |descriptor: &u32| {
            let path = directory.join(descriptor.to_string()).read_link().unwrap_or_default();
            prefixes.iter().any(|prefix| path.as_os_str().as_encoded_bytes().starts_with(prefix.as_bytes()))
        };
        numbered_entries(directory.clone()).into_iter().flatten().filter(is_wanted).collect()
    }

    /// The client that one of its descriptors stands for.
    pub fn drm_client(&self, descriptor: u32) -> Option<DrmClient> {
        DrmClient::parse(&String::from_utf8_lossy(
            &std::fs::read(self.directory.join(format!("fdinfo/{descriptor}"))).ok()?,
        ))
    }
}
