//! False sharing that is spread over many lines, none of which need have many samples.
//!
//! A *role* is a member of a type, or where that has no name an instruction. Two roles are a candidate if different threads
//! play them on different bytes of the same line, on line after line. That rules out objects which each belong to one
//! thread. The pair is dropped if the threads also exchange bytes on those lines, or if they [take turns](super::turns).

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use stallscope_recording::{Access, FrameId, Sighting, StackId, ThreadKey};
use stallscope_types::{Address, Supplier, Timestamp};

use super::LineKey;
use super::contention::{FAIR_PART, bytes};
use super::names::{field, pointee};
use super::turns::{Rhythm, Turns};
use crate::Profile;
use crate::site::nearest_site;

/// With more samples than this, the pairs are judged from a random part of the lines.
const SAMPLES_TO_KEEP: u64 = 100_000;
/// A pair is spread if one thread plays it on so many lines.
const MIN_LINES: usize = 4;
/// It matters with this part of the samples.
const LEAST_SHARE: f64 = 0.01;
/// Only so many ways of using one line are paired with each other, the commonest.
const TOUCHES_OF_A_LINE: usize = 24;
const MIN_PEER_LOADS: u64 = 8;
/// So many of a pair's meetings are kept as examples.
const EXAMPLES: usize = 2000;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Role {
    Field(String),
    /// With the frame of the user's that it is under, which tells the callers of a lock apart.
    Instruction(FrameId, FrameId),
}

/// One thread's use of some bytes of a line, in one role.
#[derive(Clone, Copy)]
struct Touch {
    task: ThreadKey,
    role: usize,
    bytes: u128,
    writes: bool,
    is_watched: bool,
    /// How often it was seen, and how many of those were samples that were spent on it.
    seen: u64,
    spent: u64,
    from_peer: u64,
    address: Address,
    time: Timestamp,
}

impl Touch {
    fn is_rival_of(&self, other: &Self) -> bool {
        self.task != other.task && self.is_watched == other.is_watched && (self.writes || other.writes)
    }
}

/// Two uses of one line by different threads.
#[derive(Clone, Copy, Debug)]
pub(super) struct Meeting {
    pub(super) line: LineKey,
    pub(super) tasks: (ThreadKey, ThreadKey),
    pub(super) addresses: [Address; 2],
    pub(super) time: Timestamp,
}

#[derive(Default)]
struct Candidate {
    /// The lines that each thread met another on.
    lines_of_task: FxHashMap<ThreadKey, FxHashSet<LineKey>>,
    examples: Vec<Meeting>,
    /// That which was seen most often.
    best: Option<(u64, Meeting)>,
    turns: Turns,
}

/// A pair of roles that different threads play on the same lines.
pub(super) struct Pair {
    /// `None` if nothing shows how the threads follow each other.
    pub(super) rhythm: Option<Rhythm>,
    /// Whether each of the two has a fair part of their samples. One that is rare makes long turns of any other.
    pub(super) is_balanced: bool,
    /// The names of the two, where they are members.
    pub(super) fields: [Option<String>; 2],
    /// The lines that they were seen to meet on.
    pub(super) lines: FxHashSet<LineKey>,
    /// The meeting that was seen best, and some others.
    pub(super) best: Meeting,
    pub(super) examples: Vec<Meeting>,
    /// The samples spent on the two, in objects that threads share. Those of a role count for its first pair alone.
    pub(super) samples: u64,
    /// How many such objects there are, by estimate.
    pub(super) objects: u64,
}

/// The accesses of the kept lines.
pub(super) struct Spread<'p, 'a> {
    profile: &'p Profile<'a>,
    line_size: u64,
    hit_cost: u64,
    /// One in so many lines is kept, and so is every line that was watched.
    thinning: u64,
    roles: FxHashMap<Role, usize>,
    role_of_stack: FxHashMap<StackId, usize>,
    lines: FxHashMap<LineKey, Vec<Touch>>,
    /// The hits on each line in each burst: when, and which of its touches.
    hits: FxHashMap<(LineKey, usize), Vec<(Timestamp, usize)>>,
}

fn sums<Key: Eq + Hash>(parts: impl Iterator<Item = (Key, u64)>) -> Vec<f64> {
    let mut sums = FxHashMap::<Key, u64>::default();
    parts.for_each(|(key, count)| *sums.entry(key).or_default() += count);
    sums.into_values().filter(|sum| *sum > 0).map(|sum| sum as f64).collect()
}

/// How many things there are, given how often each of those that were seen was (Chao's estimator).
fn population(sightings: &[f64]) -> f64 {
    let [once, twice] =
        [1.0, 2.0].map(|times| sightings.iter().filter(|seen| **seen == times).count() as f64);
    sightings.len() as f64 + once * (once - 1.0).max(0.0) / (2.0 * (twice + 1.0))
}

/// The pairs of a line's `touches` that are by different threads, and of which one writes.
fn rivals(touches: &[Touch]) -> Vec<(usize, usize)> {
    let mut commonest = Vec::from_iter(0..touches.len());
    commonest.sort_by_key(|index| std::cmp::Reverse(touches[*index].seen));
    commonest.truncate(TOUCHES_OF_A_LINE);
    let pairs = commonest.iter().flat_map(|a| commonest.iter().map(move |b| (*a, *b)));
    pairs
        .filter(|&(a, b)| (touches[a].role, a) < (touches[b].role, b) && touches[a].is_rival_of(&touches[b]))
        .collect()
}

impl<'p, 'a> Spread<'p, 'a> {
    /// For passes with so many `samples`.
    pub(super) fn new(profile: &'p Profile<'a>, (line_size, hit_cost): (u64, u64), samples: u64) -> Self {
        let (roles, role_of_stack, lines, hits) = Default::default();
        Self {
            profile,
            line_size,
            hit_cost,
            thinning: samples / SAMPLES_TO_KEEP + 1,
            roles,
            role_of_stack,
            lines,
            hits,
        }
    }

    fn is_drawn(&self, line: LineKey) -> bool {
        (FxBuildHasher.hash_one(line).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32).is_multiple_of(self.thinning)
    }

    fn role_of(&mut self, access: &Access) -> usize {
        let Self { profile, roles, role_of_stack, .. } = self;
        let mut number = |role| {
            let next = roles.len();
            *roles.entry(role).or_insert(next)
        };
        let recording = profile.recording;
        if let Some(member) = recording.members.get(&(access.region, access.address)) {
            return number(Role::Field(field(recording, member)));
        }
        *role_of_stack.entry(access.stack).or_insert_with(|| {
            let (innermost, own) =
                (recording.stacks[access.stack].frame, nearest_site(profile, access.stack).1);
            let pointee = pointee(recording, access.stack, own).filter(|name| name.contains(['.', '[']));
            number(
                pointee.map_or(Role::Instruction(innermost, own), |name| Role::Field(field(recording, name))),
            )
        })
    }

    /// Takes in an access to a `line`. `burst` numbers the one that caught it.
    pub(super) fn add(&mut self, line: LineKey, task: ThreadKey, access: &Access, burst: Option<usize>) {
        let is_watched = access.sighting == Sighting::Watched;
        if access.sweeps || !(is_watched || self.is_drawn(line)) {
            return;
        }
        let (offset, role) = (access.address.0 & (self.line_size - 1), self.role_of(access));
        let (bytes, writes) = (bytes(offset as u8, access.size as u8), access.direction.writes());
        let touches = self.lines.entry(line).or_default();
        let is_it = |it: &Touch| {
            (it.task, it.role, it.bytes, it.writes, it.is_watched) == (task, role, bytes, writes, is_watched)
        };
        let index = touches.iter().position(is_it).unwrap_or(touches.len());
        if index == touches.len() && index < 4 * TOUCHES_OF_A_LINE {
            let (address, time) = (access.address, access.time);
            touches.push(Touch {
                task,
                role,
                bytes,
                writes,
                is_watched,
                seen: 0,
                spent: 0,
                from_peer: 0,
                address,
                time,
            });
        }
        let Some(touch) = touches.get_mut(index) else { return };
        touch.seen += 1;
        touch.spent += u64::from(access.sighting.is_spent());
        touch.from_peer += u64::from(matches!(access.supplier, Supplier::Peer | Supplier::ModifiedPeer));
        if let Some(burst) = burst.filter(|_| is_watched) {
            self.hits.entry((line, burst)).or_default().push((access.time, index));
        }
    }

    fn candidates(&self) -> FxHashMap<[usize; 2], Candidate> {
        let mut candidates = FxHashMap::<_, Candidate>::default();
        for (&line, touches) in self.lines.iter().filter(|(_, touches)| touches.len() > 1) {
            for (a, b) in rivals(touches).into_iter().map(|(a, b)| (&touches[a], &touches[b])) {
                if a.bytes & b.bytes != 0 {
                    continue;
                }
                let candidate = candidates.entry([a.role, b.role]).or_default();
                let meeting = Meeting {
                    line,
                    tasks: (a.task, b.task),
                    addresses: [a.address, b.address],
                    time: a.time.max(b.time),
                };
                [a, b]
                    .iter()
                    .for_each(|it| _ = candidate.lines_of_task.entry(it.task).or_default().insert(line));
                candidate.examples.extend((candidate.examples.len() < EXAMPLES).then_some(meeting));
                let seen = a.seen.min(b.seen);
                candidate.best = candidate.best.filter(|(most, _)| *most >= seen).or(Some((seen, meeting)));
            }
        }
        candidates.retain(|_, it| it.lines_of_task.values().any(|lines| lines.len() >= MIN_LINES));
        for ((line, _), hits) in &self.hits {
            let (touches, mut judged) = (&self.lines[line], FxHashSet::default());
            for (a, b) in rivals(touches).into_iter().map(|(a, b)| (&touches[a], &touches[b])) {
                let mut sides = [a, b].map(|it| (it.task, it.bytes));
                sides.sort_unstable();
                let is_new = a.bytes & b.bytes == 0 && judged.insert(sides);
                let Some(candidate) = candidates.get_mut(&[a.role, b.role]).filter(|_| is_new) else {
                    continue;
                };
                let side = |touch: &Touch| {
                    [a, b].iter().position(|it| (it.task, it.bytes) == (touch.task, touch.bytes))
                };
                let sides =
                    hits.iter().filter_map(|(time, index)| Some((time.0, side(&touches[*index])? == 1)));
                candidate.turns.add(&Vec::from_iter(sides), self.hit_cost);
            }
        }
        candidates
    }

    /// Whether threads also exchange a fair part of the bytes on the lines where `roles` are played.
    ///
    /// A task that moves between threads leaves samples of each on its bytes. So if the roles were watched, their own bytes are
    /// judged by the hits that follow each other.
    fn is_truly_shared(&self, roles: [usize; 2], were_watched: bool) -> bool {
        let played = |touches: &[Touch]| {
            touches.iter().filter(|it| roles.contains(&it.role)).fold(0, |all, it| all | it.bytes)
        };
        let (mut sampled, mut watched) = ([0u64; 2], [0u64; 2]);
        for touches in self.lines.values().filter(|touches| touches.len() > 1 && played(touches) != 0) {
            let judged = if were_watched { !played(touches) } else { u128::MAX };
            for (a, b) in rivals(touches).into_iter().map(|(a, b)| (&touches[a], &touches[b])) {
                sampled[usize::from(a.bytes & b.bytes & judged != 0)] +=
                    a.seen.min(b.seen) * u64::from(!a.is_watched);
            }
        }
        for (touches, hits) in self.hits.iter().map(|((line, _), hits)| (&self.lines[line], hits)) {
            let pairs = hits.windows(2).map(|pair| (&touches[pair[0].1], &touches[pair[1].1]));
            for (a, b) in pairs.filter(|(a, b)| a.is_rival_of(b) && played(touches) != 0) {
                watched[usize::from(a.bytes & b.bytes != 0)] += 1;
            }
        }
        [sampled, watched].iter().any(|[apart, same]| *same > 1 && FAIR_PART * same >= apart + same)
    }

    /// The sampled touches in `roles`, on the lines that were drawn.
    fn played(&self, roles: [usize; 2]) -> impl Iterator<Item = (LineKey, &Touch)> + Clone {
        let drawn = self.lines.iter().filter(|(line, _)| self.is_drawn(**line));
        let all = drawn.flat_map(|(line, touches)| touches.iter().map(|touch| (*line, touch)));
        all.filter(move |(_, touch)| touch.spent > 0 && roles.contains(&touch.role))
    }

    /// The part of the objects that threads share. Where all are, half of the pairs of samples on one line, or more, are by
    /// different threads, unless one thread has most samples anyway.
    fn shared_part(&self, roles: [usize; 2]) -> f64 {
        let pairs = |counts: Vec<f64>| counts.iter().map(|count| count * (count - 1.0)).sum::<f64>();
        let played = self.played(roles);
        let on_a_line = pairs(sums(played.clone().map(|(line, it)| (line, it.spent))));
        let across = on_a_line - pairs(sums(played.clone().map(|(line, it)| ((line, it.task), it.spent))));
        let of_task = sums(played.map(|(_, it)| (it.task, it.spent)));
        let all = pairs(vec![of_task.iter().sum()]);
        let expected = on_a_line * (1.0 - pairs(of_task) / all).min(0.5);
        if expected > 0.0 { ((across + 3.0 * across.sqrt()) / expected).min(1.0) } else { 1.0 }
    }

    /// The pairs that have a notable part of so many `samples`, those that contend first.
    pub(super) fn judge(mut self, samples: u64) -> Vec<Pair> {
        self.hits.values_mut().for_each(|hits| hits.sort_unstable());
        let mut of_role = vec![(0, 0); self.roles.len()];
        for touch in
            self.lines.iter().filter(|(line, _)| self.is_drawn(**line)).flat_map(|(_, touches)| touches)
        {
            of_role[touch.role] =
                (of_role[touch.role].0 + touch.spent, of_role[touch.role].1 + touch.from_peer);
        }
        let of_pair = |[a, b]: [usize; 2], part: fn(&(u64, u64)) -> u64| {
            part(&of_role[a]) + if a == b { 0 } else { part(&of_role[b]) }
        };
        let least = LEAST_SHARE * samples as f64 / self.thinning as f64;
        let notable =
            self.candidates().into_iter().filter(|(roles, _)| of_pair(*roles, |it| it.0) as f64 >= least);
        let rhythm = |roles, candidate: &Candidate| {
            let (spent, from_peers) = (of_pair(roles, |it| it.0), of_pair(roles, |it| it.1));
            let is_served_by_peers = from_peers >= MIN_PEER_LOADS.max(spent / FAIR_PART);
            candidate.turns.rhythm().or(is_served_by_peers.then_some(Rhythm::Contending))
        };
        let mut judged =
            Vec::from_iter(notable.map(|(roles, candidate)| (rhythm(roles, &candidate), roles, candidate)));
        judged.sort_by_key(|(rhythm, roles, _)| {
            (*rhythm != Some(Rhythm::Contending), std::cmp::Reverse(of_pair(*roles, |it| it.0)), *roles)
        });
        let mut counted = FxHashSet::default();
        let pair = |(rhythm, roles, candidate): (_, [usize; 2], Candidate)| {
            (!self.is_truly_shared(roles, candidate.turns.rhythm().is_some())).then_some(())?;
            let scale = self.thinning as f64 * self.shared_part(roles);
            let objects = |role| {
                population(&sums(self.played([role; 2]).map(|(line, it)| ((line, it.bytes), it.spent))))
            };
            let own: u64 =
                roles.iter().filter(|role| counted.insert(**role)).map(|role| of_role[*role].0).sum();
            let name = |wanted: usize| match self.roles.iter().find(|(_, number)| **number == wanted)? {
                (Role::Field(name), _) => Some(name.clone()),
                _ => None,
            };
            let lines: FxHashSet<LineKey> = candidate.lines_of_task.into_values().flatten().collect();
            Some(Pair {
                rhythm,
                is_balanced: roles
                    .iter()
                    .all(|role| FAIR_PART * of_role[*role].0 >= of_pair(roles, |it| it.0)),
                fields: roles.map(name),
                objects: ((scale * objects(roles[0]).max(objects(roles[1]))).round() as u64)
                    .max(lines.len() as u64),
                lines,
                best: candidate.best?.1,
                examples: candidate.examples,
                samples: ((scale * own as f64).round() as u64).min(samples),
            })
        };
        judged.into_iter().filter_map(pair).collect()
    }
}
