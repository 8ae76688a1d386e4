//! A process group that cannot outlive its owner.

use std::{
    io::{self, PipeWriter, Write},
    process::Stdio,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
};

/// Its input ends when the owner does, however that happens. The first line may name one more group to kill.
const WATCHDOG: &str = r#"trap '' HUP INT QUIT TERM PIPE; echo; read -r other; read -r _
[ -z "$other" ] || kill -s KILL -- "-$other"; kill -s KILL 0"#;

/// Dropping it kills every member.
///
/// The leader is a shell that waits for the end of a pipe which only this process can write to. That works on every
/// Unix, and covers the members' children, which a parent-death signal would not.
pub(super) struct Group {
    id: Pid,
    /// The group that the main process makes if it leaves this one, as `timeout` does.
    breakaway: Option<Pid>,
    lifeline: PipeWriter,
    /// Not waited for while the group is in use, which keeps its id from being given to another.
    _watchdog: Child,
}

impl Group {
    pub async fn new() -> io::Result<Self> {
        let (reader, lifeline) = io::pipe()?;
        let mut watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG, "tapline-watchdog"])
            .env_clear()
            .current_dir("/")
            .process_group(0)
            .stdin(reader)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let id = pid_of(&watchdog)?;
        // Until it has spoken, a SIGTERM meant for the members would end it too.
        watchdog.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.read_u8().await?;
        Ok(Self { id, breakaway: None, lifeline, _watchdog: watchdog })
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.process_group(self.id.as_raw_pid()).kill_on_drop(true).spawn()
    }

    /// Spawns the one member that is followed even if it makes a group of its own.
    pub fn spawn_main(&mut self, command: &mut Command) -> io::Result<Child> {
        let child = self.spawn(command)?;
        let pid = pid_of(&child)?;
        self.breakaway = Some(pid);
        writeln!(self.lifeline, "{}", pid.as_raw_pid())?;
        Ok(child)
    }

    pub fn ids(&self) -> Vec<Pid> {
        self.breakaway.into_iter().chain([self.id]).collect()
    }

    pub fn signal(&self, signal: Signal) {
        for id in self.ids() {
            // It fails for a group without members, which needs no signal.
            let _ = kill_process_group(id, signal);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

fn pid_of(child: &Child) -> io::Result<Pid> {
    child.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or_else(|| io::Error::other("the process has no id"))
}
