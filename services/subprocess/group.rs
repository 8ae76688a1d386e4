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

/// Waits for the end of its input and then kills its process group. The first line may name one more group to kill.
const WATCHDOG: &str = r#"trap '' HUP INT QUIT TERM PIPE; echo; read -r other; read -r _
[ -z "$other" ] || kill -s KILL -- "-$other"; kill -s KILL 0"#;

/// A process group whose members are killed when this value is dropped, or when this process ends in any way.
///
/// The group's leader is a watchdog shell that reads a pipe which only this process can write to. That works on every
/// Unix, and covers the members' children, which a parent-death signal would not.
pub(crate) struct Group {
    id: Pid,
    /// The main process's id, which is also that of its own group if it leaves this one, as `timeout` does.
    main_pid: Option<Pid>,
    watchdog_pipe: PipeWriter,
    /// It is not reaped while the group is in use, so the system cannot give the group's id to another process.
    _watchdog: Child,
}

impl Group {
    pub async fn new() -> io::Result<Self> {
        let (reader, watchdog_pipe) = io::pipe()?;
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
        // The watchdog prints a line once it ignores signals. Before that, a SIGTERM for the members would end it too.
        watchdog.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.read_u8().await?;
        Ok(Self { id, main_pid: None, watchdog_pipe, _watchdog: watchdog })
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.process_group(self.id.as_raw_pid()).kill_on_drop(true).spawn()
    }

    /// Spawns the main process. Unlike other members, it is still signalled if it moves to a group of its own.
    pub fn spawn_main(&mut self, command: &mut Command) -> io::Result<Child> {
        let child = self.spawn(command)?;
        let pid = pid_of(&child)?;
        self.main_pid = Some(pid);
        writeln!(self.watchdog_pipe, "{}", pid.as_raw_pid())?;
        Ok(child)
    }

    pub fn ids(&self) -> Vec<Pid> {
        self.main_pid.into_iter().chain([self.id]).collect()
    }

    pub fn signal(&self, signal: Signal) {
        for id in self.ids() {
            // This fails for a group without members, which needs no signal.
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
