//! The Linux sandbox: namespaces hide, Landlock grants, and seccomp closes what those two leave.

mod grants;
mod namespaces;
mod syscalls;

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use rustix::{
    process::{self, Pid, Signal, WaitOptions},
    thread::{self, CapabilitySet, CapabilitySets},
};

use super::{Backend, Jail};

/// Confines this process, which must have one thread, and everything that it starts.
pub(super) fn confine(Jail { backend, plan }: &Jail, cwd: &Path) -> Result<()> {
    let isolated = *backend == Backend::Namespaces;
    let version = grants::version();
    // Version 2 lets files move between folders. Version 3 stops truncation, which read-only
    // mounts otherwise do.
    let needed = if isolated { 2 } else { 3 };
    ensure!(
        version >= needed,
        "this kernel has Landlock version {version}, and {needed} is needed"
    );

    if isolated {
        namespaces::enter(plan).context("cannot set up the sandbox's namespaces")?;
        // The old working folder lies beneath the new mounts.
        std::env::set_current_dir(cwd)
            .with_context(|| format!("the sandbox hides the session's folder {}", cwd.display()))?;
    }
    grants::restrict(plan, isolated).context("cannot apply Landlock")?;

    // Root must not bring its powers along. With no_new_privs, exec does not give them back.
    let none = CapabilitySet::empty();
    thread::set_no_new_privs(true)?;
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    // SAFETY: this only marks descriptors, so that none the daemon inherited outlives exec.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };

    let sockets = syscalls::Sockets {
        internet: plan.network || isolated,
        // From version 9 Landlock decides which socket files can be reached.
        unix: isolated && version >= 9,
    };
    syscalls::restrict(sockets).context("cannot apply seccomp")
}

/// Makes processes that leave the command's group fall to this one rather than to init.
pub(super) fn adopt_orphans() -> Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// Kills every remaining descendant. Each round's victims hand their own children to the next.
pub(super) fn kill_orphans() {
    while process::wait(WaitOptions::NOHANG).is_ok() {
        let orphans = children();
        for &orphan in &orphans {
            let _ = process::kill_process(orphan, Signal::KILL);
        }
        for &orphan in &orphans {
            let _ = process::waitpid(Some(orphan), WaitOptions::empty());
        }
        if orphans.is_empty() {
            break;
        }
    }
}

fn children() -> Vec<Pid> {
    let own = std::process::id().to_string();
    let child = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name in brackets may hold anything. After it come the state and the parent.
        (stat.rsplit_once(')')?.1.split_whitespace().nth(1)? == own).then_some(pid)
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}
