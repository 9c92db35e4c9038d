//! Folding a runtime's own frames out of the stacks.
//!
//! Between two Python functions lie several of the interpreter, and below the innermost lie more, which only do what that
//! function asked for. Those are *plumbing*, and so is what they call in the C library. A JVM's plumbing is its stubs, and
//! whatever of it calls Java. Its work on behalf of Java, such as to allocate or to block, is worth seeing and stays.
//!
//! Folding changes no id. The entry of a folded frame becomes a copy of its caller's, so its samples fall on that.

use stallscope_types::{Language, Runtime};

use crate::model::{Caller, Frame, ModuleKind, Stack};
use crate::names::Symbol;
use crate::recording::Recording;
use crate::table::{FrameId, StackId, Table};

const C_LIBRARIES: [&str; 8] =
    ["libc.so", "libc-", "libm.so", "libm-", "libpthread", "ld-linux", "ld-musl", "[vdso]"];

/// What a frame is to the folding.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    /// A function that a runtime has named.
    Source,
    Plumbing,
    /// It is plumbing where it calls the runtime's language.
    Entry,
    /// It is plumbing where plumbing calls it.
    CLibrary,
    Other,
}

/// What an entry hands down to its callees.
#[derive(Clone, Copy)]
struct Folded {
    /// Their caller, and the same if they are [`Part::Source`].
    caller: Caller,
    caller_of_source: Caller,
    is_under_source: bool,
    is_hidden: bool,
}

fn part(recording: &Recording, id: FrameId, frame: &Frame) -> Part {
    let module = &recording.modules[frame.module];
    let name = match recording.symbols[id] {
        Symbol::Named(name) => Some(recording.text(name.name)),
        Symbol::Unnamed { .. } => None,
    };
    match (&module.kind, recording.runtimes.get(&frame.module)) {
        (ModuleKind::Managed(_), _) if name.is_none() => Part::Other,
        (ModuleKind::Managed(language), _) if module.path == language.stub_module() => Part::Plumbing,
        (ModuleKind::Managed(Language::Python | Language::Java), _) => Part::Source,
        // A program that has the interpreter linked in has code of its own beside that.
        (ModuleKind::File { .. }, Some(Runtime::Python)) => {
            let is_all_python = module.name().trim_start_matches("lib").starts_with("python");
            let is_python =
                is_all_python || name.is_some_and(|name| name.trim_start_matches('_').starts_with("Py"));
            if is_python { Part::Plumbing } else { Part::Other }
        }
        (ModuleKind::Jit { .. }, Some(Runtime::Python)) => Part::Plumbing,
        (ModuleKind::File { .. }, Some(Runtime::HotSpot)) => Part::Entry,
        _ if module.name() == "libjli.so" => Part::Entry,
        _ if C_LIBRARIES.iter().any(|start| module.name().starts_with(start)) => Part::CLibrary,
        _ => Part::Other,
    }
}

impl Recording {
    /// Its stacks with all of their frames.
    pub fn whole_stacks(&self) -> &Table<StackId, Stack> {
        self.unfolded.as_ref().unwrap_or(&self.stacks)
    }

    /// Undoes the folding, until more is read into it.
    pub fn show_all_frames(&mut self) {
        self.stacks = self.unfolded.take().unwrap_or_else(|| std::mem::take(&mut self.stacks));
    }

    pub(crate) fn add_stack(&mut self, stack: Stack) -> StackId {
        self.unfolded.iter_mut().for_each(|whole| _ = whole.push(stack));
        self.stacks.push(stack)
    }

    pub(crate) fn fold_plumbing(&mut self) {
        if !self.modules.values().iter().any(|module| module.language().is_managed()) {
            return;
        }
        let parts: Table<FrameId, Part> =
            self.frames.iter().map(|(id, frame)| part(self, id, frame)).collect();
        let (mut stacks, mut folded) =
            (Table::<StackId, Stack>::default(), Table::<StackId, Folded>::default());
        for (id, &Stack { frame, caller }) in self.whole_stacks().iter() {
            let outer = match caller {
                Caller::Stack(caller) => folded[caller],
                end => {
                    Folded { caller: end, caller_of_source: end, is_under_source: false, is_hidden: false }
                }
            };
            let (part, own) = (parts[frame], Caller::Stack(id));
            let is_plumbing = part == Part::Plumbing || part == Part::CLibrary && outer.is_hidden;
            if let (true, Caller::Stack(shown)) = (is_plumbing && outer.is_under_source, outer.caller) {
                stacks.push(stacks[shown]);
                folded.push(Folded { is_hidden: true, ..outer });
                continue;
            }
            stacks.push(Stack {
                frame,
                caller: if part == Part::Source { outer.caller_of_source } else { outer.caller },
            });
            folded.push(Folded {
                caller: own,
                caller_of_source: if matches!(part, Part::Plumbing | Part::Entry) {
                    outer.caller_of_source
                } else {
                    own
                },
                is_under_source: outer.is_under_source || part == Part::Source,
                is_hidden: false,
            });
        }
        let earlier = std::mem::replace(&mut self.stacks, stacks);
        self.unfolded.get_or_insert(earlier);
    }
}
