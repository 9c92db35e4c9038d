//! The later readings of the accesses, which lead from the census to the contended lines.

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_recording::{Access, Accesses, Pass, ThreadKey};
use stallscope_types::PRELOADED_PREFIX;

use super::blocks::blocks;
use super::census::Census;
use super::contention::LineTraffic;
use super::fix::fix;
use super::spread::{Meeting, Pair, Spread};
use super::turns::Rhythm;
use super::{Line, LineKey, Objects, Verdict, answer};
use crate::Profile;

/// The contended lines, and the samples on those that could not be called so.
#[derive(Default)]
pub(super) struct Verdicts<'a> {
    pub(super) lines: Vec<Line<'a>>,
    /// Those on lines that would be falsely shared, if their threads met.
    pub(super) uncontended: u64,
    /// Those on objects of which it is not known whether their threads do.
    pub(super) unwatched: u64,
}

/// What a judgement is made from.
pub(super) struct Judge<'p, 'a> {
    pub(super) profile: &'p Profile<'a>,
    pub(super) passes: &'p [&'a Pass],
    pub(super) census: &'p Census,
    pub(super) line_size: u64,
    /// That of the timer.
    pub(super) period: Option<u64>,
}

type Traffic = FxHashMap<LineKey, LineTraffic>;

impl<'a> Judge<'_, 'a> {
    /// Adds the accesses to the lines of `traffic` to those, and passes all to `visit`, each with the number of its burst.
    fn read(&self, traffic: &mut Traffic, mut visit: impl FnMut(LineKey, ThreadKey, &Access, Option<usize>)) {
        let (Self { profile, census, line_size, .. }, recording) = (self, self.profile.recording);
        for pass in self.passes {
            for access in pass.stream::<Accesses>().flat_map(|batch| batch.found) {
                if !profile.selection.admits_at(pass, access.thread, access.time) {
                    continue;
                }
                let task = recording.threads[access.thread].key();
                for (key, part) in LineKey::parts(recording, &access, *line_size) {
                    visit(key, task, &part, census.burst_of(&part));
                    traffic
                        .get_mut(&key)
                        .into_iter()
                        .for_each(|line| line.add(&part, task, *line_size, &census.watched_slices));
                    for (side, step) in [1, u64::MAX].into_iter().enumerate().filter(|_| access.sweeps) {
                        let beside =
                            traffic.get_mut(&LineKey { number: key.number.wrapping_add(step), ..key });
                        beside.into_iter().for_each(|line| line.add_sweep_beside(task, side));
                    }
                }
            }
        }
    }

    /// One line for each of the `pairs`, which stands for all its objects.
    fn spread_lines(&self, pairs: Vec<Pair>) -> Vec<(Line<'a>, Vec<Meeting>)> {
        let mut examples: Traffic = pairs.iter().map(|pair| (pair.best.line, LineTraffic::new(0))).collect();
        if !examples.is_empty() {
            self.read(&mut examples, |_, _, _, _| {});
        }
        let line = |Pair { fields, best, examples: meetings, samples, objects, lines, .. }: Pair| {
            let traffic = &examples[&best.line];
            let mut line =
                answer::line(self.profile, traffic, Verdict::FalseSharing, &[best.tasks], self.line_size)?;
            let side = |task: ThreadKey, address: u64| {
                let offset = (address & (self.line_size - 1)) as u8;
                let own = line
                    .uses
                    .iter()
                    .enumerate()
                    .filter(|(_, it)| (it.thread.key(), it.offset) == (task, offset));
                own.max_by_key(|(_, it)| (it.direction.writes(), it.samples + it.watched))
                    .map(|(index, _)| index)
            };
            let mut sides =
                [side(best.tasks.0, best.addresses[0].0)?, side(best.tasks.1, best.addresses[1].0)?]
                    .into_iter()
                    .zip(fields)
                    .collect::<Vec<_>>();
            sides.sort_by_key(|(index, _)| (!line.uses[*index].direction.writes(), *index));
            let [(a, one), (b, other)] = sides.try_into().ok()?;
            (line.conflicts, line.samples) = (vec![(a, b)], samples);
            line.objects =
                Some(Objects { count: objects, lines_seen: lines.len() as u64, members: [one, other] });
            Some((line, meetings))
        };
        pairs.into_iter().filter_map(line).collect()
    }

    pub(super) fn verdicts(&self) -> Verdicts<'a> {
        let Self { profile, census, line_size, period, .. } = *self;
        let mut traffic: Traffic =
            census.hot_lines().map(|(key, samples)| (key, LineTraffic::new(samples))).collect();
        let hit_cost = self.passes.iter().filter_map(|pass| pass.memory?.hit_cost).min().unwrap_or(0);
        let mut spread = Spread::new(profile, (line_size, hit_cost), census.samples());
        self.read(&mut traffic, |line, task, access, burst| spread.add(line, task, access, burst));
        let (mut pairs, mut verdicts) = (spread.judge(census.samples()), Verdicts::default());
        let settled: FxHashSet<LineKey> = pairs
            .iter()
            .filter(|pair| pair.rhythm.is_some_and(|it| it == Rhythm::Contending || pair.is_balanced))
            .flat_map(|pair| &pair.lines)
            .copied()
            .collect();
        let contending = Vec::from_iter(pairs.extract_if(.., |pair| pair.rhythm == Some(Rhythm::Contending)));
        let mut lines = self.spread_lines(contending);
        for (key, mut traffic) in traffic {
            match traffic.judge(period, &census.samples_of_thread) {
                Some((Verdict::FalseSharing, _)) | None if settled.contains(&key) => {}
                Some((verdict, pairs)) => {
                    lines.extend(answer::line(profile, &traffic, verdict, &pairs, line_size).map(|line| {
                        let meeting = Vec::from_iter(answer::meeting(&line, key));
                        (line, meeting)
                    }))
                }
                None if traffic.could_be_falsely_shared() => verdicts.uncontended += traffic.samples,
                None => {}
            }
        }
        verdicts.unwatched = pairs.iter().filter(|pair| pair.rhythm.is_none()).map(|pair| pair.samples).sum();
        // Nobody can pad what a layer of ours keeps in the target.
        lines.retain(|(line, _)| !line.mapping.starts_with(PRELOADED_PREFIX));
        let (lines, meetings): (Vec<_>, Vec<_>) = lines.into_iter().unzip();
        for (mut line, blocks) in lines.into_iter().zip(blocks(profile, &meetings)) {
            (line.origins, line.is_between_blocks) = (blocks.origins, blocks.are_neighbours);
            line.fix = fix(&line, line_size);
            verdicts.lines.push(line);
        }
        verdicts.lines.sort_by_key(|line| (std::cmp::Reverse((line.samples, line.peer_loads)), line.address));
        verdicts
    }
}
