//! `open_loop ADDRESS PATH RATE COUNT` sends GETs at a fixed rate, and prints the 99th percentile in microseconds.
//!
//! A request's time counts from when it was due, so a stall is charged for every request that it holds up. One thread
//! polls and never sleeps, since timers and wake-ups cost more than the proxy that is measured.

use std::{
    env,
    error::Error,
    io::{ErrorKind, Read, Write},
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

const CONNECTIONS: usize = 16;
/// The body that the benchmarks' function answers with.
const ANSWER: &[u8] = b"hello";
const LONGEST_WAIT: Duration = Duration::from_secs(5);

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [address, path, rate, count] = &arguments[..] else {
        println!("benches/run starts this, as: open_loop ADDRESS PATH RATE COUNT");
        return Ok(());
    };
    let rate: u32 = rate.parse()?;
    let count: u32 = count.parse()?;
    let request = format!("GET {path} HTTP/1.1\r\nHost: bench\r\n\r\n");
    let mut callers = (0..CONNECTIONS).map(|_| Caller::connect(address)).collect::<Outcome<Vec<_>>>()?;

    let first = Instant::now() + Duration::from_millis(20);
    let gap = Duration::from_secs(1) / rate.max(1);
    let mut schedule = (0..count).map(|number| first + gap * number).peekable();
    let mut times = Vec::with_capacity(schedule.len());
    while schedule.peek().is_some() || callers.iter().any(|caller| caller.due.is_some()) {
        for caller in &mut callers {
            times.extend(caller.answered()?);
            if caller.due.is_none()
                && let Some(due) = schedule.next_if(|&due| due <= Instant::now())
            {
                caller.due = Some(due);
                caller.socket.write_all(request.as_bytes())?;
            }
        }
        // The function shares this core.
        thread::yield_now();
    }
    times.sort_unstable();
    println!("{}", times.get(times.len() * 99 / 100).ok_or("no request was due")?.as_micros());
    Ok(())
}

struct Caller {
    socket: TcpStream,
    /// When the request in flight was due.
    due: Option<Instant>,
    reply: Vec<u8>,
}

impl Caller {
    fn connect(address: &str) -> Outcome<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, due: None, reply: Vec::new() })
    }

    /// The time that the request in flight took, if its answer has just ended.
    fn answered(&mut self) -> Outcome<Option<Duration>> {
        let Some(due) = self.due else { return Ok(None) };
        let mut piece = [0; 2048];
        match self.socket.read(&mut piece) {
            Ok(length @ 1..) => self.reply.extend_from_slice(&piece[..length]),
            Err(error) if error.kind() == ErrorKind::WouldBlock && due.elapsed() < LONGEST_WAIT => {}
            _ => return Err(format!("no whole answer came: {:?}", String::from_utf8_lossy(&self.reply)).into()),
        }
        if !self.reply.ends_with(ANSWER) {
            return Ok(None);
        }
        self.reply.clear();
        Ok(self.due.take().map(|due| due.elapsed()))
    }
}
