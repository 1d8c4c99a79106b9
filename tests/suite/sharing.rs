//! Operators, solvers, factors and fits, shared by solves in a pool with more threads than cores.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use ndarray::{Array1, Array2, array};
use ndarray_tikhonov::*;
use rayon::prelude::*;

use crate::support::*;

const SOLVES: usize = 30;

/// Runs `test` on 16 threads. A deadlock fails it, and does not hang the suite.
fn crowded(test: impl FnOnce() + Send + 'static) {
    let (done, finished) = mpsc::channel();
    let runner = std::thread::spawn(move || {
        rayon::ThreadPoolBuilder::new().num_threads(16).build().unwrap().install(test);
        done.send(()).unwrap();
    });
    let outcome = finished.recv_timeout(Duration::from_secs(300));
    assert_ne!(outcome, Err(mpsc::RecvTimeoutError::Timeout), "deadlock");
    runner.join().unwrap();
}

/// Calls `job` from many jobs at once, and then alone. All must agree.
fn assert_shares(job: impl Fn() -> Result<Array1<f64>> + Sync) {
    let all: Vec<_> = (0..SOLVES).into_par_iter().with_max_len(1).map(|_| job().unwrap()).collect();
    let alone = job().unwrap();
    assert!(all.iter().all(|found| distance(found, &alone) < 1e-9));
}

/// Parallel work in which workers wait for each other, and so take other jobs.
fn nested_work() {
    let nap = |_| std::thread::sleep(Duration::from_micros(50));
    (0..4).into_par_iter().for_each(|_| (0..4).into_par_iter().for_each(nap));
}

fn data(m: usize, n: usize) -> (Array2<f64>, Array1<f64>) {
    let random = &mut Random::new(1);
    (random.matrix(m, n), random.vector(m))
}

#[test]
fn a_whitened_operator_is_shared() {
    crowded(|| {
        let ((a, y), whitening) = (data(4000, 250), Whitening::ar1(0.5).unwrap());
        let white = whitening.operator(&a).unwrap();
        let problem = LeastSquares::new(Operand::operator(&white));
        assert_shares(|| problem.solve(&y, 1.0).map(Solution::into_x));
        let expected = tikhonov_solve(&whitening.apply(&a).unwrap(), &y, 1.0).unwrap();
        assert!(distance(problem.solve(&y, 1.0).unwrap().x(), &expected) < 1e-9);
    });
}

#[test]
fn an_operator_that_uses_rayon_is_shared() {
    crowded(|| {
        let ((a, y), whitening) = (data(12, 4), Whitening::ar1(0.5).unwrap());
        let plain = operator(&a);
        let threaded = FnOperator::new::<f64>(
            a.dim(),
            |x, out| {
                nested_work();
                plain.apply(x, out)
            },
            |y, out| plain.apply_adjoint(y, out),
        );
        let white = whitening.operator(Operand::operator(&threaded)).unwrap();
        let problem = LeastSquares::new(Operand::operator(&white));
        assert_shares(|| problem.solve(&y, 1.0).map(Solution::into_x));
    });
}

#[test]
fn a_callback_that_uses_rayon_gets_every_report() {
    crowded(|| {
        let (a, y) = data(30, 6);
        let (mut starts, steps) = (0, AtomicUsize::new(0));
        let solver = Lsmr::new().callback(|progress| {
            nested_work();
            assert_eq!(progress.x::<f64>().unwrap().len(), 6);
            starts += usize::from(progress.iteration() == 0);
            steps.fetch_add(usize::from(progress.iteration() > 0), Ordering::Relaxed);
            ControlFlow::Continue(())
        });
        assert_shares(|| solver.solve(&LeastSquares::new(&a), &y, 1.0).map(Solution::into_x));
        drop(solver);
        let each = Lsmr::new().solve(&LeastSquares::new(&a), &y, 1.0).unwrap().iterations();
        assert_eq!((starts, steps.into_inner()), (SOLVES + 1, (SOLVES + 1) * each));
    });
}

#[test]
fn a_shared_callback_stops_each_solve_at_its_own_step() {
    crowded(|| {
        let (a, y) = data(30, 6);
        let solver = ConjugateGradient::new().callback(|progress| {
            nested_work();
            if progress.iteration() == 3 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        (0..SOLVES).into_par_iter().for_each(|_| {
            let solution = solver.solve(&LeastSquares::new(&a), &y, 1.0).unwrap();
            assert!(solution.is_stopped() && solution.iterations() == 3);
        });
    });
}

#[test]
fn solves_wait_for_the_verdict_of_a_slow_call() {
    crowded(|| {
        let ((a, y), mut pause) = (data(30, 6), std::time::Duration::from_millis(1500));
        let solver = ConjugateGradient::new().callback(|_| {
            std::thread::sleep(std::mem::take(&mut pause));
            ControlFlow::Break(())
        });
        let solve = || assert!(solver.solve(&LeastSquares::new(&a), &y, 1.0).unwrap().is_stopped());
        (0..SOLVES).into_par_iter().for_each(|_| solve());
    });
}

#[test]
fn a_callback_may_send_work_back_to_a_pool_whose_workers_all_solve() {
    crowded(|| {
        let ((a, y), pool) = (data(30, 6), rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap());
        pool.broadcast(|_| {
            let solver = ConjugateGradient::new().callback(|_| pool.install(|| ControlFlow::Break(())));
            assert!(solver.solve(&LeastSquares::new(&a), &y, 1.0).unwrap().is_stopped());
        });
    });
}

/// The two ways in which a call can wait for a solve that wants the same callback: on its own thread, and on another.
#[test]
fn a_callback_may_wait_for_a_solve_of_its_own_solver() {
    static SOLVER: OnceLock<Lsmr<'static>> = OnceLock::new();
    static STARTS: AtomicUsize = AtomicUsize::new(0);
    fn solve() {
        let solution = SOLVER.get().unwrap().solve(&LeastSquares::new(&array![[2.0]]), &array![5.0], 1.0);
        assert_close(solution.unwrap().x()[0], 2.0, 1e-12, "x");
    }
    let solver = Lsmr::new().callback(|progress| {
        if progress.iteration() == 0 && STARTS.fetch_add(1, Ordering::Relaxed) == 0 {
            solve();
            std::thread::spawn(solve).join().unwrap();
        }
        ControlFlow::Continue(())
    });
    SOLVER.set(solver).unwrap();
    crowded(solve);
    assert_eq!(STARTS.load(Ordering::Relaxed), 3);
}

#[test]
fn a_callback_outlives_its_own_panic() {
    let (a, y) = data(4, 2);
    let mut calls = 0;
    let solver = Lsmr::new().callback(move |_| {
        calls += 1;
        if calls == 1 { std::panic::resume_unwind(Box::new(())) } else { ControlFlow::Break(()) }
    });
    let solve = || solver.solve(&LeastSquares::new(&a), &y, 1.0).unwrap();
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(solve)).is_err());
    assert!(solve().is_stopped());
}

#[test]
fn factors_paths_posteriors_and_fits_are_shared() {
    crowded(|| {
        let (a, y) = data(600, 130);
        let problem = least_squares(&a).penalty(Penalty::difference(1));
        for (_, solver) in solvers().into_iter().take(6) {
            let factor = solver.factor(&problem, 1.0).unwrap();
            assert_shares(|| factor.with_lambda(2.0)?.solve(&y).map(Solution::into_x));
        }
        let path = LambdaPath::new(&problem, &y).unwrap();
        assert_shares(|| path.solve(path.select(Criterion::leave_one_out())?.lambda()).map(Solution::into_x));
        let posterior = problem.posterior(&y, 1.0).unwrap();
        assert_shares(|| posterior.standard_deviations());
        let wide = Ridge::new(1.0).fit(a.t(), &a.column(0).slice(ndarray::s![..130])).unwrap();
        assert_shares(|| wide.standard_errors());
        let kronecker = Kronecker::new(&a, a.slice(ndarray::s![..2, ..2]));
        let long = Random::new(2).vector(1200);
        assert_shares(|| least_squares(&kronecker).solve(&long, 1.0).map(Solution::into_x));
        let series = Random::new(3).vector::<f64>(5_000);
        assert_shares(|| Ok(Smoother::tuned(Criterion::gcv()).fit(&series)?.bands(0.9)?.0));
    });
}
