//! The functions of a device that the layer puts in place of the driver's.
#![allow(non_snake_case, non_camel_case_types)]

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use ash::vk;

use crate::chain;
use crate::names::LONGEST_LABEL;

/// Defines the hooks of one of [`GROUPS`], each under one or more names, and lists them in `HOOKS`. In a body, the first name
/// stands for the device's observer, the second passes the call on as it came, and the third is the next layer's function.
macro_rules! hooks {
    ($group:literal; $observer:ident, $next:ident, $below:ident; $(fn [$($name:ident),+] $parameters:tt -> $result:ty $body:block)*) => {
        #[allow(clippy::enum_variant_names)]
        enum Hook { $($($name,)+)* }

        pub(super) const HOOKS: super::Hooks = &[$($((stringify!($name), $name as *const ()),)+)*];

        $($(hooks!(@one $group $observer $next $below $name $parameters $result $body);)+)*
    };
    (@one $group:literal $observer:ident $next:ident $below:ident $name:ident
        ($handle:ident: $dispatchable:ty $(, $argument:ident: $kind:ty)*) $result:ty $body:block) => {
        // So a stack shows the call that the program made. The loader does not load a layer into the global scope.
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($handle: $dispatchable $(, $argument: $kind)*) -> $result {
            type Function = unsafe extern "C-unwind" fn($dispatchable $(, $kind)*) -> $result;
            // SAFETY: the program vouches for its arguments as Vulkan asks it to, and the next layer's function has this type.
            unsafe {
                let Some(entry) = $crate::registry::DEVICES.get($handle) else { return Default::default() };
                let Some($below) = entry.next[$group][Hook::$name as usize] else { return Default::default() };
                let $below = std::mem::transmute::<unsafe extern "system" fn(), Function>($below);
                let $next = || $below($handle $(, $argument)*);
                let Some($observer) = &entry.observer else { return $next() };
                $body
            }
        }
    };
}

mod commands;
mod lavapipe;
mod objects;
mod queues;

/// Names, each with our function.
pub(crate) type Hooks = &'static [(&'static str, *const ())];
/// A pointer or a handle that we only pass on.
type Opaque = *const c_void;

/// The last is only for lavapipe.
pub(crate) const GROUPS: [Hooks; 4] = [objects::HOOKS, commands::HOOKS, queues::HOOKS, lavapipe::HOOKS];

/// Runs `note` if the call has succeeded.
fn then(status: vk::Result, note: impl FnOnce()) -> vk::Result {
    if status == vk::Result::SUCCESS {
        note();
    }
    status
}

unsafe fn label(text: *const c_char) -> Arc<str> {
    // SAFETY: the caller has it from the program.
    let text = unsafe { chain::text(text) }.to_string_lossy();
    text[..text.floor_char_boundary(LONGEST_LABEL)].into()
}
