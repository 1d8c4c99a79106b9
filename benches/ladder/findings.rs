//! The kinds of slow corner, and the worst of each.

use std::fmt;

/// A ratio above this is a finding.
const ALLOWED_RATIO: f64 = 2.0;
/// Steadily quadratic growth meets that ratio at each step, so the steps are also taken this many at a time.
const LONG_STEP: usize = 4;
/// Shorter times are mostly fixed costs, and less memory is mostly fixed buffers.
const LEAST_SECONDS: f64 = 1e-3;
const LEAST_BYTES: usize = 8 << 20;

/// One call at one size.
pub struct Rung {
    pub size: (usize, usize),
    pub work: f64,
    pub seconds: f64,
    /// At the peak, with the input.
    pub bytes: usize,
    pub needed_bytes: usize,
}

impl fmt::Display for Rung {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, columns) = self.size;
        write!(f, "{rows}×{columns} in {:.3} ms and {:.1} MB", 1e3 * self.seconds, 1e-6 * self.bytes as f64)
    }
}

struct Finding {
    ratio: f64,
    text: String,
}

/// Each list holds at most one finding for a ladder.
#[derive(Default)]
pub struct Findings {
    steps: Vec<Finding>,
    long_steps: Vec<Finding>,
    options: Vec<Finding>,
    memory: Vec<Finding>,
    pub refusals: Vec<String>,
}

fn worst<'r>(name: &str, ratios: impl Iterator<Item = (f64, &'r Rung)>) -> Option<Finding> {
    let (ratio, rung) = ratios.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (ratio > ALLOWED_RATIO).then(|| Finding { ratio, text: format!("{name}: {rung}") })
}

impl Findings {
    /// `plain` is the same ladder without an option, and is empty if `rungs` is that ladder.
    pub fn add<'r>(&mut self, name: &str, rungs: &'r [Rung], plain: &[Rung]) {
        let is_timed = |(_, rung): &(f64, &Rung)| rung.seconds >= LEAST_SECONDS;
        let unit_cost = |rung: &Rung| rung.seconds / rung.work;
        let growth = |count: usize| {
            let ratio = move |span: &'r [Rung]| (unit_cost(&span[count]) / unit_cost(&span[0]), &span[count]);
            rungs.windows(count + 1).map(ratio).filter(is_timed)
        };
        self.steps.extend(worst(name, growth(1)));
        self.long_steps.extend(worst(name, growth(LONG_STEP)));
        let options = rungs.iter().zip(plain).map(|(rung, plain)| (rung.seconds / plain.seconds, rung));
        self.options.extend(worst(name, options.filter(is_timed)));
        let large = rungs.iter().filter(|rung| rung.bytes >= LEAST_BYTES);
        self.memory
            .extend(worst(name, large.map(|rung| (rung.bytes as f64 / rung.needed_bytes as f64, rung))));
    }

    pub fn print_worst(self, count: usize) {
        for (title, mut findings) in [
            ("Growth of the time over growth of the work, in one step", self.steps),
            ("The same in four steps", self.long_steps),
            ("Time with an option over time without it", self.options),
            ("Peak memory over what the job needs", self.memory),
        ] {
            findings.sort_by(|a, b| b.ratio.total_cmp(&a.ratio));
            println!("\n{title}: {} ladders above {ALLOWED_RATIO}", findings.len());
            for Finding { ratio, text } in findings.into_iter().take(count) {
                println!("{ratio:8.1}  {text}");
            }
        }
        println!("\nLadders that ended with an error: {}", self.refusals.len());
        self.refusals.iter().for_each(|refusal| println!("{refusal}"));
    }
}
