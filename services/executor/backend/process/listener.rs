//! Finds out whose socket listens on a port: accepting a connection does not prove that it is the worker's.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, ErrorKind},
    path::PathBuf,
    process::Command,
};

use rustix::process::Pid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Worker,
    Stranger,
    /// The system does not say.
    Unknown,
}

/// `groups` are the ids of the worker's process groups, the first of which is its main process's id.
pub(super) async fn owner(port: u16, groups: &[Pid]) -> Owner {
    let groups: Vec<_> = groups.iter().map(|group| group.as_raw_pid()).collect();
    let ask = if cfg!(target_os = "linux") { ask_proc } else { ask_lsof };
    tokio::task::spawn_blocking(move || ask(port, &groups)).await.unwrap_or(Owner::Unknown)
}

fn ask_proc(port: u16, groups: &[i32]) -> Owner {
    let socket = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().find_map(|table| listening_socket(table, port));
    let (Some(socket), Ok(processes)) = (socket, fs::read_dir("/proc")) else { return Owner::Unknown };
    let holds = |files: fs::ReadDir| files.flatten().any(|fd| fs::read_link(fd.path()).is_ok_and(|to| to == socket));
    // The main process is nearly always the one, which spares reading about all the others.
    let everyone = processes.flatten().filter_map(|process| process.file_name().to_str()?.parse().ok());
    let candidates = groups.iter().copied().chain(everyone);
    let mut owner = Owner::Stranger;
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

/// Not rustix's `getpgid`, which cannot express the group 0 of a kernel thread.
fn group_of(pid: i32) -> Option<i32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(2)?.parse().ok()
}

/// What a descriptor of the port's listener links to.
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

fn ask_lsof(port: u16, groups: &[i32]) -> Owner {
    let groups = groups.iter().map(i32::to_string).collect::<Vec<_>>().join(",");
    match Command::new("lsof").args(["-nPt", "-a", "-g", &groups, &format!("-iTCP:{port}"), "-sTCP:LISTEN"]).output() {
        Ok(lsof) if lsof.stdout.is_empty() => Owner::Stranger,
        Ok(_) => Owner::Worker,
        Err(_) => Owner::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_listener_belongs_to_the_group_that_holds_it() {
        let other = super::super::group::Group::new().await.unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let own_group = rustix::process::getpgrp();
        assert_eq!(owner(port, &[own_group]).await, Owner::Worker);
        assert_eq!(owner(port, &other.ids()).await, Owner::Stranger);
    }
}
