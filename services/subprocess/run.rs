//! Runs a program to its end, and keeps the end of what it printed.

use std::{
    collections::VecDeque,
    io,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use tokio::{io::AsyncReadExt, net::unix::pipe, process::Command, time::timeout};

use super::Group;

const MAX_LOG_BYTES: usize = 16 << 10;
/// The pipe closes as soon as the group is killed, unless a process has left the group.
const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(250);

pub(crate) struct Finished {
    /// `None` if the time ran out.
    pub status: Option<ExitStatus>,
    /// Standard output and standard error in the order of their writes, without control characters.
    pub log: String,
}

/// The program and all that it started are killed when it ends, when `limit` passes, or when the future is dropped.
pub(crate) async fn run(mut command: Command, limit: Duration) -> io::Result<Finished> {
    let (reader, writer) = io::pipe()?;
    let mut group = Group::new().await?;
    let mut child = group.spawn_main(command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer))?;
    // The command holds the pipe open.
    drop(command);
    let mut reader = pipe::Receiver::from_owned_fd(reader.into())?;
    let mut tail = VecDeque::new();
    let waiting = async {
        tokio::select! {
            status = child.wait() => status,
            () = read_tail(&mut reader, &mut tail) => child.wait().await,
        }
    };
    let status = timeout(limit, waiting).await.ok().transpose()?;
    drop(group);
    let _ = timeout(LAST_OUTPUT_WAIT, read_tail(&mut reader, &mut tail)).await;
    let log = String::from_utf8_lossy(tail.make_contiguous());
    Ok(Finished { status, log: log.trim().replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "") })
}

async fn read_tail(reader: &mut pipe::Receiver, tail: &mut VecDeque<u8>) {
    let mut chunk = [0; 4096];
    while let Ok(length @ 1..) = reader.read(&mut chunk).await {
        tail.extend(&chunk[..length]);
        tail.drain(..tail.len().saturating_sub(MAX_LOG_BYTES));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn sh(script: &str, limit: Duration) -> Finished {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]);
        run(command, limit).await.unwrap()
    }

    #[tokio::test]
    async fn the_log_keeps_the_end_of_both_streams_and_a_leftover_process_holds_nothing_up() {
        let finished = sh("seq 100000 >&2; printf 'a\\033b'; sleep 600 & exit 3", Duration::from_secs(300)).await;
        assert_eq!(finished.status.unwrap().code(), Some(3));
        assert!(finished.log.ends_with("99999\n100000\nab") && finished.log.len() <= MAX_LOG_BYTES);
    }

    #[tokio::test]
    async fn a_program_that_does_not_end_is_killed() {
        assert_eq!(sh("sleep 600", Duration::from_millis(10)).await.status, None);
    }
}
