//! What a walk asks its caller about the code of the process.

use stallscope_types::Address;

use super::{CallPath, CurrentFrame, ManagedStep, Rule};

/// The code of the process whose stack is walked.
pub trait Code {
    /// Whatever the caller wants to have for each frame.
    type Frame;

    /// The frame and rule for the instruction at `address`, if code is mapped there.
    fn at(&mut self, address: Address) -> Option<(Self::Frame, &Rule)>;

    /// The frame alone. An implementation can skip working out the rule, which reads the file.
    fn frame_at(&mut self, address: Address) -> Option<Self::Frame> {
        self.at(address).map(|(frame, _)| frame)
    }

    /// Offers each frame to the runtimes of the process, before its rule is looked up. One that knows its code appends to
    /// `frames` whatever stands for it.
    fn offer(&mut self, _frame: &CurrentFrame<'_>, _frames: &mut Vec<Self::Frame>) -> ManagedStep {
        ManagedStep::Native
    }

    /// A placeholder for one or more frames that are known to exist but cannot be identified.
    fn missing(&mut self) -> Self::Frame;

    /// How the call whose last byte is at `call` leads to the function around `callee`, if the code shows that.
    fn call_path(&mut self, call: Address, callee: Address) -> Option<CallPath>;
}
