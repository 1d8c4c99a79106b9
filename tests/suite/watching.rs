//! Every kind of search reports to the callback of its criterion, and stops for it.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::{Array1, Array2};
use ndarray_tikhonov::*;

use crate::support::*;

/// `tune` gives the λ that it finds by a criterion.
fn check(name: &str, criterion: Criterion, tune: &dyn Fn(Criterion) -> Result<f64>) {
    let stopping_at = |last: usize| {
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&calls);
        let outcome =
            tune(criterion.clone().callback(move |_| match counter.fetch_add(1, Ordering::Relaxed) + 1 {
                count if count == last => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            }));
        (outcome, calls.load(Ordering::Relaxed))
    };
    let (watched, all) = stopping_at(0);
    assert_eq!(watched.unwrap(), tune(criterion.clone()).unwrap(), "{name}");
    assert!(all > 0, "{name}");
    for last in [1, all.div_ceil(2), all] {
        let (outcome, calls) = stopping_at(last);
        let error = outcome.expect_err(name);
        assert!(matches!(error.kind(), ErrorKind::NoConvergence { .. }), "{name}: {error}");
        assert!(error.to_string().contains("stopped by the callback"), "{name}: {error}");
        assert_eq!(calls, last, "{name}");
    }
}

#[test]
fn problems_and_models_stop_when_they_are_told_to() {
    let random = &mut Random::new(1);
    let a = random.conditioned::<f64>(60, 12, 30.0);
    let y = a.dot(&random.vector::<f64>(12)) + 0.1 * random.vector::<f64>(60);
    let classes = y.mapv(|y| f64::from(y > 0.0));
    let terms = [Penalty::identity().on(0..6), Penalty::identity().on(6..12)];
    let problem = least_squares(&a);
    for criterion in
        [Criterion::default(), Criterion::k_fold(3).one_standard_error(), Criterion::discrepancy(1.0)]
    {
        check("a path", criterion.clone(), &|criterion| Ok(problem.solve_tuned(&y, criterion)?.lambda()));
        check("Ridge", criterion, &|criterion| Ok(Ridge::tuned(criterion).fit(&a, &y)?.lambda()));
    }
    check("bounds", Criterion::default(), &|criterion| {
        Ok(Bounded::nonnegative(problem.clone()).solve_tuned(&y, criterion)?.lambda())
    });
    check("a projection", Criterion::default(), &|criterion| {
        Ok(Lsmr::new().select(&problem, &y, criterion)?.lambda())
    });
    check("terms", Criterion::default(), &|criterion| {
        Ok(Ridge::tuned(criterion).penalties(&terms).fit(&a, &y)?.term_lambdas()[0])
    });
    for criterion in [Criterion::default(), Criterion::k_fold(3), Criterion::reml()] {
        check("Glm", criterion, &|criterion| {
            Ok(Glm::tuned(Family::Binomial).criterion(criterion).fit(&a, &classes)?.lambda())
        });
    }
    check("Multinomial", Criterion::default(), &|criterion| {
        Ok(Multinomial::tuned(criterion).fit(&a, &classes.mapv(|class| class as usize))?.lambda())
    });
    check("Smoother", Criterion::default(), &|criterion| Ok(Smoother::tuned(criterion).fit(&y)?.lambda()));

    let times = Array2::from_shape_fn((60, 1), |(i, _)| i as f64);
    let model = Additive::new(Family::Gaussian).smooth(0).callback(|_| ControlFlow::Break(()));
    assert!(model.fit(&times, &y).unwrap_err().to_string().contains("stopped by the callback"));
}

#[cfg(feature = "sparse")]
#[test]
fn large_sparse_problems_stop_too() {
    let (a, x) = (sprs::CsMat::<f64>::eye(2000), Array1::linspace(0.0_f64, 30.0, 2000).sin());
    let y = x + Random::new(2).vector::<f64>(2000);
    let problem = least_squares(&a).penalty(Penalty::difference(2));
    for criterion in [Criterion::default(), Criterion::gcv(), Criterion::degrees_of_freedom(20.0)] {
        check("a series", criterion, &|criterion| Ok(problem.solve_tuned(&y, criterion)?.lambda()));
    }
}

#[test]
fn a_stopped_search_suggests_its_best_lambda() {
    let a = Array2::from_shape_fn((40, 3), |(i, j)| ((i * i * (j + 1)) as f64).sin());
    let y: Array1<f64> = a.column(0).mapv(|entry| (2.0 + entry).round());
    let (sender, reports) = std::sync::mpsc::channel();
    let criterion = Criterion::default().callback(move |progress| {
        sender.send((progress.value().unwrap(), progress.lambda().unwrap())).unwrap();
        if progress.iteration() < 8 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    let error = Glm::tuned(Family::Poisson).criterion(criterion).fit(&a, &y).unwrap_err();
    let best = reports.try_iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    assert_eq!(suggested_lambda(&error), best.1);
}
