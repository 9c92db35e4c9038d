//! What a wait was for, where a recording has only its stack.

use stallscope_recording::{Blocker, StackId};

use crate::Profile;
use crate::authors::Author;
use crate::name_list::is_among;
use crate::site::authored;

const CALL_PREFIXES: [&str; 5] = ["__x64_sys_", "__arm64_sys_", "__se_sys_", "__do_sys_", "ksys_"];
const FAULTS: &str = "asm_exc_page_fault exc_page_fault do_page_fault do_mem_abort handle_mm_fault";
const DISK_WAITS: &str =
    "io_schedule* folio_wait_* wait_on_page_* filemap_* jbd2_* vfs_fsync* do_fsync fsync fdatasync";

/// The system call that `stack` is in, by the kernel's frames or else by the library's function that makes it.
pub(crate) fn system_call<'p>(profile: &'p Profile<'_>, stack: StackId) -> Option<&'p str> {
    authored(profile, stack).find_map(|(author, function)| {
        let name = profile.functions[function].plain_name().split('.').next()?;
        match author {
            Author::Kernel => CALL_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)),
            Author::Plumbing | Author::Unnamed => None,
            _ if name.contains("syscall") || name.contains("Syscall") => None,
            _ if name.contains("futex") => Some("futex"),
            _ => Some(
                name.trim_start_matches('_')
                    .trim_start_matches("GI_")
                    .trim_start_matches('_')
                    .trim_start_matches("libc_"),
            ),
        }
    })
}

pub(super) fn blocker(profile: &Profile<'_>, stack: StackId) -> Blocker {
    let inner = || authored(profile, stack).take_while(|(author, _)| *author != Author::User);
    let has = |list| inner().any(|(_, function)| is_among(list, profile.functions[function].plain_name()));
    let is_fault = has(FAULTS);
    let call = system_call(profile, stack).filter(|_| !is_fault).unwrap_or_default().to_owned();
    Blocker { call, is_fault, is_uninterruptible: is_fault || has(DISK_WAITS), ..Blocker::default() }
}
