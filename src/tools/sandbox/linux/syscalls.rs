//! The seccomp filter: which sockets may be made, and which kernel interfaces are closed.

use std::collections::BTreeMap;

use anyhow::Result;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// io_uring makes sockets without a system call, and the keyring holds secrets.
const CLOSED: &[libc::c_long] = &[
    libc::SYS_io_uring_setup,
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_mount_setattr,
    libc::SYS_open_tree,
    libc::SYS_open_by_handle_at,
];
/// On x86-64 the same calls are also reached with this bit set.
const X32: i64 = 0x4000_0000;
/// The bits of a socket's type that are not flags.
const TYPE_MASK: u64 = 0xf;

pub(super) struct Sockets {
    pub internet: bool,
    pub unix: bool,
}

pub(super) fn restrict(sockets: Sockets) -> Result<()> {
    let argument = |index, operator, value: i32| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, value as u64)
    };
    let mut families = Vec::new();
    if sockets.internet {
        families.extend([libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]);
    }
    if sockets.unix {
        families.push(libc::AF_UNIX);
    }

    // A call is refused if one of its rules matches, or if it has none.
    let mut refused: Vec<_> = CLOSED.iter().map(|&call| (call, Vec::new())).collect();
    let others = families.into_iter().map(|family| argument(0, SeccompCmpOp::Ne, family));
    let others = others.collect::<Result<Vec<_>, _>>()?;
    let rules = if others.is_empty() { Vec::new() } else { vec![SeccompRule::new(others)?] };
    refused.push((libc::SYS_socket, rules));
    if !sockets.unix {
        // One of a datagram pair can still send to any socket file.
        let of_type =
            |kind| SeccompRule::new(vec![argument(1, SeccompCmpOp::MaskedEq(TYPE_MASK), kind)?]);
        refused.push((
            libc::SYS_socketpair,
            vec![of_type(libc::SOCK_DGRAM)?, of_type(libc::SOCK_RAW)?],
        ));
    }

    let mut calls = BTreeMap::new();
    for (call, rules) in refused {
        if cfg!(target_arch = "x86_64") {
            calls.insert(call | X32, rules.clone());
        }
        calls.insert(call, rules);
    }
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new(
        calls,
        SeccompAction::Allow,
        refuse,
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
