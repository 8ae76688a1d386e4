//! Reads from `/proc` whether the socket that listens on a worker's port is the worker's own, or another program's.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, ErrorKind},
    path::PathBuf,
};

use rustix::process::Pid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Worker,
    Other,
    /// The system has no `/proc`, or hides the answer.
    Unknown,
}

/// `groups` are the ids of the worker's process groups, the first of which is its main process's id.
pub(super) async fn find(port: u16, groups: &[Pid]) -> Owner {
    let groups: Vec<_> = groups.iter().map(|group| group.as_raw_pid()).collect();
    tokio::task::spawn_blocking(move || read_proc(port, &groups)).await.unwrap_or(Owner::Unknown)
}

fn read_proc(port: u16, groups: &[i32]) -> Owner {
    let socket = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().find_map(|table| listening_socket(table, port));
    let Some(socket) = socket else { return Owner::Unknown };
    let Ok(processes) = fs::read_dir("/proc") else { return Owner::Unknown };
    let holds = |files: fs::ReadDir| files.flatten().any(|fd| fs::read_link(fd.path()).is_ok_and(|to| to == socket));
    // Try the main process first. It nearly always holds the socket, and then no other process needs to be read.
    let everyone = processes.flatten().filter_map(|process| process.file_name().to_str()?.parse().ok());
    let candidates = groups.iter().copied().chain(everyone);
    let mut owner = Owner::Other;
    for pid in candidates.filter(|pid| group_of(*pid).is_some_and(|group| groups.contains(&group))) {
        match fs::read_dir(format!("/proc/{pid}/fd")).map(holds) {
            Ok(true) => return Owner::Worker,
            // A program with file capabilities hides its descriptors.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => owner = Owner::Unknown,
            _ => {}
        }
    }
    owner
}

/// Reads a process's group. rustix's `getpgid` will not do, since it cannot express the group 0 of a kernel thread.
fn group_of(pid: i32) -> Option<i32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(2)?.parse().ok()
}

/// The target, such as `socket:[123]`, of the links in `/proc/PID/fd` that refer to the port's listener.
fn listening_socket(table: &str, port: u16) -> Option<PathBuf> {
    const LISTENING: &str = "0A";
    let suffix = format!(":{port:04X}");
    BufReader::new(File::open(table).ok()?).lines().map_while(Result::ok).find_map(|line| {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, local, _, LISTENING, _, _, _, _, _, inode, ..] if local.ends_with(&suffix) => {
                Some(format!("socket:[{inode}]").into())
            }
            _ => None,
        }
    })
}

#[cfg(target_os = "linux")]
#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_listener_belongs_to_the_group_that_holds_it() {
        let other = crate::subprocess::Group::new().await.unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let own_group = rustix::process::getpgrp();
        assert_eq!(find(port, &[own_group]).await, Owner::Worker);
        assert_eq!(find(port, &other.ids()).await, Owner::Other);
    }
}
