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
/// In characters, of a label and of the labels around a pass together.
pub(crate) const LONGEST_LABEL: usize = 200;
const TOO_MANY: &str = "(too many names)";

/// Labels within each other.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Path(Option<usize>);

/// Labels that are open, each with a number that no other has had on its queue.
#[derive(Default)]
pub(crate) struct LabelStack {
    open: Vec<(Arc<str>, u64)>,
    pushed: u64,
}

impl LabelStack {
    /// A program that never ends its labels has the oldest dropped.
    pub(crate) fn push(&mut self, label: Arc<str>) {
        const DEEPEST: usize = 32;
        self.open.drain(..self.open.len().saturating_sub(DEEPEST));
        self.pushed += 1;
        self.open.push((label, self.pushed));
    }

    pub(crate) fn pop(&mut self) {
        self.open.pop();
    }

    /// The number of the innermost, or 0.
    pub(crate) fn innermost(&self) -> u64 {
        self.open.last().map_or(0, |(_, number)| *number)
    }
}

/// The labels of one queue. Those of its command buffers lie within its own.
#[derive(Default)]
pub(crate) struct OpenLabels {
    pub(crate) of_queue: LabelStack,
    pub(crate) of_buffers: LabelStack,
}

/// One use of some labels. Render passes are counted within it, so a label that is put around each of many names them all.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Scope {
    path: Path,
    numbers: [u64; 2],
}

#[derive(Default)]
pub(crate) struct Names {
    paths: FxHashMap<(Path, Arc<str>), Path>,
    texts: Vec<String>,
    ids: FxHashMap<(Path, Subject, u32), u64>,
    /// How often each render pass has come in this frame.
    seen: FxHashMap<(Scope, Subject), u32>,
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

    fn within(&mut self, outer: Path, label: &Arc<str>) -> Path {
        if label.is_empty() || numbers_a_frame(label) {
            return outer;
        }
        let key = (outer, Arc::clone(label));
        if let Some(path) = self.paths.get(&key).copied().or((self.texts.len() >= MAX_NAMES).then_some(outer))
        {
            return path;
        }
        let text =
            if outer.0.is_some() { format!("{}/{label}", self.text(outer)) } else { label.to_string() };
        let excess = text.chars().count().saturating_sub(LONGEST_LABEL);
        self.texts.push(text.chars().skip(excess).collect());
        *self.paths.entry(key).or_insert(Path(Some(self.texts.len() - 1)))
    }

    pub(crate) fn scope(&mut self, OpenLabels { of_queue, of_buffers }: &OpenLabels) -> Scope {
        let all = of_queue.open.iter().chain(&of_buffers.open);
        let path = all.fold(Path::default(), |outer, (label, _)| self.within(outer, label));
        Scope {
            path,
            numbers: if path.0.is_some() { [of_queue.innermost(), of_buffers.innermost()] } else { [0; 2] },
        }
    }

    /// Some programs label a pass from inside it. That serves if there is no label around it.
    pub(crate) fn or_inner(&mut self, outer: Scope, (label, number): &(Arc<str>, u64)) -> Scope {
        match outer.path.0 {
            Some(_) => outer,
            None => Scope { path: self.within(outer.path, label), numbers: [0, *number] },
        }
    }

    /// The number of the name of the next pass of `subject`.
    pub(crate) fn id(&mut self, scope: Scope, subject: &Subject) -> u64 {
        let path = scope.path;
        // The area may change from frame to frame, so it serves only where nothing else does.
        let area = subject.area.filter(|_| path.0.is_none() && subject.object.is_none());
        let (subject, mut place) = (Subject { area, ..subject.clone() }, 0);
        if subject.work == Work::Render && subject.object.is_none() {
            place = *self.seen.entry((scope, subject.clone())).and_modify(|count| *count += 1).or_insert(1);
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
        let scope = names.scope(&open);
        names.id(scope, &Subject { work: Work::Render, object: None, area: Some([width, 1]) })
    }

    #[test]
    fn a_pass_has_the_same_name_in_each_frame() {
        let mut names = Names::default();
        for (frame, width) in [("Frame 1", 800), ("frame #2", 640)] {
            let ids = [(&[frame, "Scene", "Sky"][..], width), (&[frame], 64), (&[], 64), (&["Frame"], 64)]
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
    fn labels_that_never_repeat_take_bounded_memory() {
        let mut names = Names::default();
        (0..3 * MAX_NAMES).for_each(|number| _ = render(&mut names, &[&format!("step {number}")], 1));
        assert_eq!((names.new.len(), &*names.new[MAX_NAMES].detail), (MAX_NAMES + 1, TOO_MANY));
    }
}
