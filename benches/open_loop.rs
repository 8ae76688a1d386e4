//! `open_loop PORT PATH RATE SECONDS` sends GETs on a fixed schedule, and prints the 99th percentile in microseconds.
//!
//! A request's time counts from when it was due, so a stall is charged for every request that it holds up.

use std::{
    env,
    error::Error,
    io::{Read, Write},
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

const CONNECTIONS: u32 = 16;
/// The body that the benchmarks' function answers with.
const ANSWER: &[u8] = b"hello";

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> Outcome<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [port, path, rate, seconds] = &arguments[..] else {
        println!("benches/run starts this, as: open_loop PORT PATH RATE SECONDS");
        return Ok(());
    };
    let (port, rate, seconds): (u16, u32, u32) = (port.parse()?, rate.parse()?, seconds.parse()?);
    let request = format!("GET {path} HTTP/1.1\r\nHost: bench\r\n\r\n");
    let (first, gap) = (Instant::now() + Duration::from_millis(100), Duration::from_secs(1) / rate.max(1));
    let schedule = |connection| (connection..rate * seconds).step_by(CONNECTIONS as usize).map(|at| first + gap * at);

    let mut times = Vec::new();
    thread::scope(|scope| {
        let (request, schedule) = (request.as_bytes(), &schedule);
        let callers: Vec<_> =
            (0..CONNECTIONS).map(|at| scope.spawn(move || call(port, request, schedule(at)))).collect();
        for caller in callers {
            times.extend(caller.join().map_err(|_| "a caller panicked")??);
        }
        Outcome::Ok(())
    })?;
    times.sort_unstable();
    println!("{}", times.get(times.len() * 99 / 100).ok_or("no request was due")?.as_micros());
    Ok(())
}

fn call(port: u16, request: &[u8], schedule: impl Iterator<Item = Instant>) -> Outcome<Vec<Duration>> {
    let mut socket = TcpStream::connect(("127.0.0.1", port))?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(Duration::from_secs(5)))?;
    let (mut times, mut reply) = (Vec::new(), [0; 2048]);
    for due in schedule {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        socket.write_all(request)?;
        let mut length = 0;
        while !reply[..length].ends_with(ANSWER) {
            match socket.read(&mut reply[length..])? {
                0 => return Err(format!("unexpected reply: {}", String::from_utf8_lossy(&reply[..length])).into()),
                more => length += more,
            }
        }
        times.push(due.elapsed());
    }
    Ok(times)
}
