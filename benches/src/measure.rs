//! Interleaved rounds, and the loops that they time.

use std::{
    sync::Barrier,
    time::{Duration, Instant},
};

use tokio::{
    runtime::{Builder, Runtime},
    task::LocalSet,
};

pub const ROUNDS: usize = 7;

pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

pub fn two_thread_runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

pub fn quantile(mut samples: Vec<f64>, share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() as f64 * share) as usize]
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    quantile(samples.into_iter().collect(), 0.5)
}

/// Contenders that take turns, so that a drifting machine affects all of them alike.
#[derive(Default)]
pub struct Race<'a>(Vec<(&'static str, Round<'a>)>);

type Round<'a> = Box<dyn FnMut() -> f64 + 'a>;

/// Each contender's figure in each round.
pub struct Results(pub Vec<(&'static str, Vec<f64>)>);

impl<'a> Race<'a> {
    pub fn enter(&mut self, name: &'static str, round: impl FnMut() -> f64 + 'a) -> &mut Self {
        self.0.push((name, Box::new(round)));
        self
    }

    /// One round that does not count, and then [`ROUNDS`].
    pub fn run(&mut self) -> Results {
        self.run_rounds(1);
        self.run_rounds(ROUNDS)
    }

    pub fn run_rounds(&mut self, rounds: usize) -> Results {
        let mut results: Vec<_> = self.0.iter().map(|(name, _)| (*name, Vec::new())).collect();
        for round in 0..rounds {
            for turn in 0..self.0.len() {
                let at = (round + turn) % self.0.len();
                results[at].1.push(self.0[at].1());
            }
        }
        Results(results)
    }
}

impl Results {
    fn of(&self, name: &str) -> &[f64] {
        &self.0.iter().find(|(other, _)| *other == name).unwrap().1
    }

    pub fn median(&self, name: &str) -> f64 {
        median(self.of(name).iter().copied())
    }

    /// The median of the rounds' ratios.
    pub fn ratio(&self, over: &str, under: &str) -> f64 {
        median(self.of(over).iter().zip(self.of(under)).map(|(over, under)| over / under))
    }
}

/// Nanoseconds a call, on each of `threads` threads that call at once.
pub fn nanos_per_call(
    threads: usize,
    keys: &[i64],
    call: impl AsyncFnMut(i64) + Clone + Send,
) -> f64 {
    let start = Barrier::new(threads);
    let time = |offset: usize, mut call: _| {
        let runtime = runtime();
        start.wait();
        runtime.block_on(spin(&mut keys.iter().copied().cycle().skip(offset), &mut call))
    };
    std::thread::scope(|scope| {
        let spawn = |thread| {
            let (call, time) = (call.clone(), &time);
            scope.spawn(move || time(thread * keys.len() / threads, call))
        };
        let timers: Vec<_> = (0..threads).map(spawn).collect();
        timers.into_iter().map(|timer| timer.join().unwrap()).sum::<f64>() / threads as f64
    })
}

/// Nanoseconds a call, one after another, for a twentieth of a second.
pub async fn spin(keys: &mut impl Iterator<Item = i64>, call: &mut impl AsyncFnMut(i64)) -> f64 {
    let (began, mut calls) = (Instant::now(), 0);
    while began.elapsed() < Duration::from_millis(50) {
        for key in keys.take(64) {
            call(key).await;
        }
        calls += 64;
    }
    began.elapsed().as_nanos() as f64 / f64::from(calls)
}

pub const BURST: Duration = Duration::from_millis(300);

/// Calls a second from `callers` tasks on one thread, uniform over `keys`.
pub fn calls_per_second(
    runtime: &Runtime,
    callers: u64,
    keys: i64,
    call: impl AsyncFnMut(i64) + Clone + 'static,
) -> f64 {
    let (tasks, began) = (LocalSet::new(), Instant::now());
    let caller = |_| tasks.spawn_local(call_until(began + BURST, keys, call.clone()));
    let callers: Vec<_> = (0..callers).map(caller).collect();
    let calls = tasks.block_on(runtime, futures::future::try_join_all(callers)).unwrap();
    calls.iter().sum::<u64>() as f64 / began.elapsed().as_secs_f64()
}

/// The same from tasks that the runtime's workers share.
pub fn spawned_calls_per_second<F>(
    runtime: &Runtime,
    callers: u64,
    keys: i64,
    call: impl FnMut(i64) -> F + Clone + Send + 'static,
) -> f64
where
    F: Future<Output = ()> + Send,
{
    let began = Instant::now();
    let caller = |_| {
        let mut call = call.clone();
        runtime.spawn(async move {
            let mut calls = 0_u64;
            while !calls.is_multiple_of(4) || began.elapsed() < BURST {
                call(fastrand::i64(0..keys)).await;
                calls += 1;
            }
            calls
        })
    };
    let calls = runtime
        .block_on(futures::future::try_join_all((0..callers).map(caller).collect::<Vec<_>>()))
        .unwrap();
    calls.iter().sum::<u64>() as f64 / began.elapsed().as_secs_f64()
}

async fn call_until(end: Instant, keys: i64, mut call: impl AsyncFnMut(i64)) -> u64 {
    let mut calls = 0;
    while calls % 4 != 0 || Instant::now() < end {
        call(fastrand::i64(0..keys)).await;
        calls += 1;
    }
    calls
}

/// The median microseconds of `count` calls, one after another.
pub async fn median_micros(count: usize, mut call: impl AsyncFnMut()) -> f64 {
    let mut samples = Vec::with_capacity(count);
    for _ in 0..count {
        let began = Instant::now();
        call().await;
        samples.push(began.elapsed().as_secs_f64() * 1e6);
    }
    median(samples)
}
