//! Finds slow corners: takes each entry point up a ladder of sizes, with each of its options in turn.
//!
//! `cargo bench --features sparse,fft --bench ladder -- [words]` runs the cases whose names contain all the words. A ladder
//! ends at the first size that takes `LADDER_SECONDS`, by default 0.5. `LADDER_VERBOSE=1` prints every size.

mod data;
mod entries;
mod findings;

use std::time::Instant;

use peak_alloc::PeakAlloc;

use crate::data::{Data, Shape};
use crate::entries::{ENTRIES, Entry, Setting};
use crate::findings::{Findings, Rung};

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

/// No input has more entries than this, which take 256 MiB.
const MAX_ENTRIES: usize = 1 << 25;
/// A call is repeated until it has taken this many seconds in all, and its least time counts.
const REPEAT_SECONDS: f64 = 0.01;

fn measure(entry: &Entry, data: &Data, setting: Setting) -> ndarray_tikhonov::Result<Rung> {
    ALLOCATOR.reset_peak_usage();
    let held_before = ALLOCATOR.current_usage();
    let mut seconds = f64::INFINITY;
    let first_start = Instant::now();
    while first_start.elapsed().as_secs_f64() < REPEAT_SECONDS {
        let start = Instant::now();
        (entry.call)(data, setting)?;
        seconds = seconds.min(start.elapsed().as_secs_f64());
    }
    Ok(Rung {
        size: data.dim(),
        work: data.work(),
        seconds,
        bytes: ALLOCATOR.peak_usage().saturating_sub(held_before) + data.bytes(),
        needed_bytes: data.needed_bytes(),
    })
}

/// The rungs up to the first that takes `top_seconds`, and the error that ended the ladder sooner, if one did.
fn climb(entry: &Entry, shape: Shape, setting: Setting, top_seconds: f64) -> (Vec<Rung>, Option<String>) {
    let mut rungs = Vec::new();
    for doublings in (0..).take_while(|&doublings| shape.entries(doublings) <= MAX_ENTRIES) {
        let data = Data::new(shape, doublings, setting == Setting::ByColumns);
        match measure(entry, &data, setting) {
            Ok(rung) => rungs.push(rung),
            Err(error) => return (rungs, Some(format!("at {:?}: {error}", data.dim()))),
        }
        if rungs.last().is_some_and(|rung| rung.seconds >= top_seconds) {
            break;
        }
    }
    (rungs, None)
}

fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    let top_seconds = std::env::var("LADDER_SECONDS")
        .map_or(0.5, |text| text.parse().expect("LADDER_SECONDS is a number of seconds"));
    let is_verbose = std::env::var_os("LADDER_VERBOSE").is_some();
    // faer reserves a buffer for each thread at its first large product, which no later call should be charged with.
    let square = Data::new(Shape::Kernel, 6, false);
    ndarray_tikhonov::shifted_solve(&square.dense, &square.y, 1.0).expect("it is positive definite");
    let mut findings = Findings::default();
    for entry in ENTRIES {
        for &shape in entry.shapes {
            let name = |setting: Setting| format!("{}, {shape:?}, {setting:?}", entry.name);
            let is_wanted = |&setting: &Setting| words.iter().all(|word| name(setting).contains(word));
            let applies = |&setting: &Setting| setting != Setting::ByColumns || shape.is_dense();
            let options: Vec<_> = entry.options.iter().copied().filter(applies).filter(is_wanted).collect();
            if options.is_empty() && !is_wanted(&Setting::Plain) {
                continue;
            }
            let mut plain = Vec::new();
            for setting in [Setting::Plain].into_iter().chain(options) {
                let (rungs, error) = climb(entry, shape, setting, top_seconds);
                let shown = if is_verbose { 0 } else { rungs.len().saturating_sub(1) };
                rungs[shown..].iter().for_each(|rung| println!("{}: {rung}", name(setting)));
                findings.refusals.extend(error.map(|error| format!("{}: refused {error}", name(setting))));
                findings.add(&name(setting), &rungs, &plain);
                if setting == Setting::Plain {
                    plain = rungs;
                }
            }
        }
    }
    findings.print_worst(if is_verbose { usize::MAX } else { 3 });
}
