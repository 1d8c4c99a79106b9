//! Input past a limit, as broadcast views that take no memory themselves.

use ndarray::{Array2, array};
use ndarray_tikhonov::*;

use crate::extra_bytes;

pub fn too_many_rows_are_refused_before_any_copy() {
    let (one, label) = (array![1.0_f64], array![1_usize]);
    let (small, few) = (array![[0.0], [1.0], [2.0], [4.0]], array![1.0, 0.0, 1.0, 3.0]);
    let (unit, whitening) = (Array2::eye(1), Whitening::ar1(0.5).unwrap());
    let line = || Additive::new(Family::Gaussian).linear(0);
    let additive = line().fit(&small, &few).unwrap();
    let glm = Glm::new(Family::Poisson, 1.0).fit(&small, &few).unwrap();
    let process = Shifted::new(&unit).posterior(&one, 1.0).unwrap();
    let path = LambdaPath::new(&LeastSquares::new(&small), &few).unwrap();
    macro_rules! assert_refused {
        ($($call:expr,)+) => {$(
            let used = extra_bytes(|| {
                let error = $call.map(drop).expect_err(stringify!($call)).to_string();
                assert!(error.contains("limit"), "{}: {error}", stringify!($call));
                Ok(())
            });
            assert!(used < 1 << 20, "{}: {used}", stringify!($call));
        )+};
    }
    for m in [(1 << 28) + 1, usize::MAX >> 24] {
        let (a, y) = (one.broadcast((m, 1)).unwrap(), one.broadcast(m).unwrap());
        let problem = || LeastSquares::new(a);
        assert_refused![
            Multinomial::new(1.0).weights(y).fit(a, &label.broadcast(m).unwrap()),
            line().fit(a, &y),
            additive.predict(a),
            additive.effect(0, &y),
            whitening.apply(&y),
            whitening.apply(&a.t()),
            whitening.operator(a),
            Constrained::new(problem(), &unit, &one).solve(&y, 1.0),
            Constrained::new(problem(), &unit, &one).solve_tuned(&y, Criterion::default()),
            Constrained::new(LeastSquares::new(&small), a, y).solve(&few, 1.0),
            Bounded::nonnegative(problem()).solve(&y, 1.0),
            tikhonov_auto(&a, &y),
            LambdaPath::new(&problem(), &y),
            path.scores(Criterion::gcv(), &y),
            problem().posterior(&y, 1.0),
            process.predictive_means(a),
            process.predictive_variances(a, &y),
            Lsmr::new().solve(&problem(), &y, 1.0),
            Lsmr::new().select(&problem(), &y, Criterion::gcv()),
            Ridge::new(1.0).weights(y).fit(a, &y),
            Ridge::new(1.0).penalty(Penalty::norm_of(a)).fit(&small, &few),
            Ridge::tuned(Criterion::leave_one_out()).fit(a, &y),
            Glm::new(Family::Poisson, 1.0).fit(a, &y),
            glm.predict_with_offset(a, &y),
            Smoother::new(1.0).fit(&y),
            Spline::new(1.0).fit(&y, &y),
        ];
    }
    let (n, rows) = (100_000, 1 << 27);
    let (square, column) = (one.broadcast((n, n)).unwrap(), one.broadcast(rows).unwrap());
    let quadratic = LeastSquares::new(one.broadcast((1, n)).unwrap()).penalty(Penalty::quadratic(square));
    assert_refused![
        ConjugateGradient::new().solve(&quadratic, &one, 1.0),
        whitening.apply(&one.broadcast((65_535, 65_535)).unwrap()),
        Constrained::new(
            LeastSquares::new(one.broadcast((1 << 24, 200)).unwrap()),
            one.broadcast((1, 200)).unwrap(),
            &one
        )
        .solve(&one.broadcast(1 << 24).unwrap(), 1.0),
        line().smooth(0).fit(one.broadcast((rows, 1)).unwrap(), &column),
        Multinomial::new(1.0).fit(one.broadcast((rows, 1)).unwrap(), &label.broadcast(rows).unwrap()),
    ];
}
