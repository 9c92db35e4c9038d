//! Naming passes by the labels around them.
//!
//! A pass is known by its labels and, under those, by its pipeline or by its place. That must be the same in each
//! frame, or its times could not be compared.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_gpu_channel::{PassName, Work};

use crate::recorded::Subject;

/// For labels and for names. A program that numbers its labels would otherwise fill memory.
const MAX_NAMES: usize = 8192;
/// In bytes, of a label and of the labels around a pass together.
pub(crate) const LONGEST_LABEL: usize = 200;
const TOO_MANY: &str = "(too many names)";
/// Render passes from this place on share a name. Only a program that has stopped presenting gets so far.
const LAST_PLACE: u32 = 200;
/// Further sizes are left out of names. A window that is being resized has any number of them.
const MAX_AREAS: usize = 32;

/// Labels within each other.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Path(Option<usize>);

/// Labels that are open, outermost first.
#[derive(Default)]
pub(crate) struct LabelStack(Vec<Arc<str>>);

impl LabelStack {
    /// A program that never ends its labels has the oldest dropped.
    pub(crate) fn push(&mut self, label: Arc<str>) {
        const DEEPEST: usize = 32;
        self.0.drain(..self.0.len().saturating_sub(DEEPEST));
        self.0.push(label);
    }

    pub(crate) fn pop(&mut self) {
        self.0.pop();
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

/// The labels of one queue. Those of its command buffers lie within its own.
#[derive(Default)]
pub(crate) struct OpenLabels {
    pub(crate) of_queue: LabelStack,
    pub(crate) of_buffers: LabelStack,
}

#[derive(Default)]
pub(crate) struct Names {
    paths: FxHashMap<(Path, Arc<str>), Path>,
    texts: Vec<String>,
    areas: Vec<[u32; 2]>,
    ids: FxHashMap<(Path, Subject, u32), u64>,
    /// How often each render pass has come in this frame.
    seen: FxHashMap<(Path, Option<[u32; 2]>), u32>,
    /// The names that the recorder has yet to hear of.
    pub(crate) new: Vec<PassName>,
}

/// Engines put a label such as `Frame 1234` around all else.
fn numbers_a_frame(label: &str) -> bool {
    let stem = label.trim_end_matches(|c: char| c.is_ascii_digit());
    stem.len() < label.len() && stem.trim_end_matches([' ', '#', '_', ':']).eq_ignore_ascii_case("frame")
}

fn detail(subject: &Subject, place: u32) -> String {
    let area = subject.area.map(|[width, height]| format!(" at {width}x{height}")).unwrap_or_default();
    match (subject.work, &subject.object) {
        (Work::Render, Some(name)) => name.to_string(),
        (Work::Render, None) if place == LAST_PLACE => format!("render passes from {place} on{area}"),
        (Work::Render, None) => format!("render pass {place}{area}"),
        (Work::Dispatch, Some(pipeline)) => format!("dispatch of {pipeline}"),
        (Work::Dispatch, None) => "dispatch".to_owned(),
        (Work::Rays, Some(pipeline)) => format!("rays of {pipeline}"),
        (Work::Rays, None) => "rays".to_owned(),
        (Work::Secondary, _) => "secondary command buffers".to_owned(),
    }
}

impl Names {
    pub(crate) fn next_frame(&mut self) {
        self.seen.clear();
    }

    fn text(&self, path: Path) -> &str {
        path.0.map_or("", |index| &self.texts[index])
    }

    pub(crate) fn within(&mut self, outer: Path, label: &Arc<str>) -> Path {
        if label.is_empty() || numbers_a_frame(label) {
            return outer;
        }
        let key = (outer, Arc::clone(label));
        if let Some(path) = self.paths.get(&key).copied().or((self.texts.len() >= MAX_NAMES).then_some(outer))
        {
            return path;
        }
        let mut text =
            if outer.0.is_some() { format!("{}/{label}", self.text(outer)) } else { label.to_string() };
        while let Some((_, inner)) = text.split_once('/').filter(|_| text.len() > LONGEST_LABEL) {
            text = inner.to_owned();
        }
        self.texts.push(text);
        *self.paths.entry(key).or_insert(Path(Some(self.texts.len() - 1)))
    }

    /// A label within one of the same text is left out. llama.cpp begins one for each graph, and ends none.
    pub(crate) fn path(&mut self, OpenLabels { of_queue, of_buffers }: &OpenLabels) -> Path {
        let all = || of_queue.0.iter().chain(&of_buffers.0);
        let new = all().enumerate().filter(|(depth, label)| all().take(*depth).all(|outer| outer != *label));
        new.fold(Path::default(), |outer, (_, label)| self.within(outer, label))
    }

    /// The number of the name of the next pass of `subject`.
    pub(crate) fn id(&mut self, path: Path, subject: &Subject) -> u64 {
        // The area may change from frame to frame, so it serves only where nothing else does.
        let area = subject.area.filter(|_| path.0.is_none() && subject.object.is_none());
        self.areas.extend(area.filter(|area| self.areas.len() < MAX_AREAS && !self.areas.contains(area)));
        let area = area.filter(|area| self.areas.contains(area));
        let (subject, mut place) = (Subject { area, ..subject.clone() }, 0);
        if subject.work == Work::Render && subject.object.is_none() {
            let seen = self.seen.entry((path, area)).or_default();
            *seen = LAST_PLACE.min(*seen + 1);
            place = *seen;
        }
        let key = (path, subject, place);
        if let Some(id) = self.ids.get(&key) {
            return *id;
        }
        let (work, is_full) = (key.1.work, self.ids.len() >= MAX_NAMES);
        let (key, name) = match is_full {
            false => (
                key.clone(),
                PassName { work, label: self.text(path).to_owned(), detail: detail(&key.1, place) },
            ),
            true => (
                (Path::default(), Subject { work, object: None, area: None }, u32::MAX),
                PassName { work, label: String::new(), detail: TOO_MANY.to_owned() },
            ),
        };
        let next = self.ids.len() as u64;
        *self.ids.entry(key).or_insert_with(|| {
            self.new.push(name);
            next
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(names: &mut Names, labels: &[&str], width: u32) -> u64 {
        let mut open = OpenLabels::default();
        labels.iter().for_each(|label| open.of_buffers.push((*label).into()));
        let path = names.path(&open);
        names.id(path, &Subject { work: Work::Render, object: None, area: Some([width, 1]) })
    }

    #[test]
    fn a_pass_has_the_same_name_in_each_frame() {
        let mut names = Names::default();
        for (frame, width) in [("Frame 1", 800), ("frame #2", 640)] {
            let ids =
                [(&[frame, "Scene", "Scene", "Sky"][..], width), (&[frame], 64), (&[], 64), (&["Frame"], 64)]
                    .map(|(labels, width)| render(&mut names, labels, width));
            assert_eq!(ids, [0, 1, 2, 3]);
            names.next_frame();
        }
        assert_eq!(
            Vec::from_iter(names.new.iter().map(|name| format!("{}|{}", name.label, name.detail))),
            [
                "Scene/Sky|render pass 1",
                "|render pass 1 at 64x1",
                "|render pass 2 at 64x1",
                "Frame|render pass 1"
            ]
        );
    }

    #[test]
    fn a_resized_window_and_a_frame_that_never_ends_leave_room_for_names() {
        let mut names = Names::default();
        (0..10_000).for_each(|width| _ = render(&mut names, &[], width));
        assert_eq!(names.new.len(), MAX_AREAS + LAST_PLACE as usize);
    }

    #[test]
    fn labels_that_never_repeat_take_bounded_memory() {
        let mut names = Names::default();
        (0..3 * MAX_NAMES).for_each(|number| _ = render(&mut names, &[&format!("step {number}")], 1));
        assert_eq!((names.new.len(), &*names.new[MAX_NAMES].detail), (MAX_NAMES + 1, TOO_MANY));
    }
}
