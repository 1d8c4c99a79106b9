//! The calls that `compare.py` times. They read NumPy's arrays in place.

mod defaults;
mod grids;
mod limits;
mod nonlinear;
mod rivals;
mod small;

use ndarray::{Array1, ArrayView1, Axis, IxDyn};
use ndarray_tikhonov::sprs::CsMat;
use ndarray_tikhonov::{
    Accumulator, Additive, Bounded, Convolution, Criterion, Edges, Family, Glm, Kronecker, LambdaPath,
    LeastSquares, Lsmr, MatrixFreeObjective, Multinomial, NewtonCg, Operand, Penalty, Ridge, RidgeFit,
    Shifted, Smoother, Solution, Solver, Spline,
};
use numpy::{Complex64, PyArrayDyn, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArrayDyn};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

type Matrix<'py> = PyReadonlyArray2<'py, f64>;
type Targets<'py> = PyReadonlyArrayDyn<'py, f64>;
type Answer<'py> = PyResult<Bound<'py, PyArrayDyn<f64>>>;

fn answer(py: Python<'_>, x: ndarray_tikhonov::Result<numpy::ndarray::ArrayD<f64>>) -> Answer<'_> {
    x.map(|x| PyArrayDyn::from_owned_array(py, x)).map_err(|error| PyValueError::new_err(error.to_string()))
}

fn parts(x: &Array1<Complex64>) -> numpy::ndarray::ArrayD<f64> {
    Array1::from_iter(x.iter().flat_map(|z| [z.re, z.im])).into_dyn()
}

fn softmax<'py>(a: Operand<'_, f64>, labels: PyReadonlyArray1<'py, usize>) -> Answer<'py> {
    answer(
        labels.py(),
        Multinomial::new(1.0).fit(a, &labels.as_array()).map(|fit| fit.coefficients().clone().into_dyn()),
    )
}

fn nonnegative_on<'py>(
    a: Operand<'_, f64>,
    y: Targets<'py>,
    lambda: f64,
    tolerance: Option<f64>,
) -> Answer<'py> {
    let problem = tolerance.into_iter().fold(Bounded::nonnegative(LeastSquares::new(a)), Bounded::tolerance);
    answer(y.py(), problem.solve(&y.as_array(), lambda).map(Solution::into_x))
}

fn periodic(kernel: Matrix<'_>, side: usize) -> PyResult<Convolution<f64>> {
    Convolution::image(&kernel.as_array(), (side, side), Edges::Periodic)
        .map_err(|error| PyValueError::new_err(error.to_string()))
}

/// An object with the methods `value`, `gradient` and `product`.
struct InPython<'py>(Bound<'py, PyAny>);

impl InPython<'_> {
    fn call(&self, method: &str, arrays: &[ArrayView1<f64>]) -> ndarray_tikhonov::Result<Array1<f64>> {
        let call = || {
            let arguments = pyo3::types::PyTuple::new(
                self.0.py(),
                arrays.iter().map(|array| numpy::PyArray1::from_array(self.0.py(), array)),
            )?;
            PyResult::Ok(
                self.0
                    .call_method1(method, arguments)?
                    .extract::<Targets<'_>>()?
                    .as_array()
                    .flatten()
                    .to_owned(),
            )
        };
        call().map_err(ndarray_tikhonov::Error::other)
    }
}

impl MatrixFreeObjective<f64> for InPython<'_> {
    fn value(&self, x: ArrayView1<f64>) -> ndarray_tikhonov::Result<f64> {
        Ok(self.call("value", &[x])?[0])
    }

    fn gradient(&self, x: ArrayView1<f64>) -> ndarray_tikhonov::Result<Array1<f64>> {
        self.call("gradient", &[x])
    }

    fn hessian_product(
        &self,
        x: ArrayView1<f64>,
        v: ArrayView1<f64>,
    ) -> ndarray_tikhonov::Result<Array1<f64>> {
        self.call("product", &[x.view(), v.view()])
    }
}

#[pymodule]
mod tikhonov_peers {
    #[pymodule_export]
    use super::grids::{deconvolve, smooth_grid};
    #[pymodule_export]
    use super::nonlinear::{Regressions, many_peaks};
    use super::*;

    #[pyfunction]
    fn tikhonov_solve<'py>(a: Matrix<'py>, y: Targets<'py>, lambda: f64) -> Answer<'py> {
        answer(a.py(), ndarray_tikhonov::tikhonov_solve(&a.as_array(), &y.as_array(), lambda))
    }

    #[pyfunction]
    fn weighted_solve<'py>(
        a: Matrix<'py>,
        y: Targets<'py>,
        weights: PyReadonlyArray1<'py, f64>,
        lambda: f64,
    ) -> Answer<'py> {
        let problem = LeastSquares::new(a.as_array()).weights(weights.as_array());
        answer(a.py(), problem.solve(&y.as_array(), lambda).map(Solution::into_x))
    }

    #[pyfunction]
    fn single_solve<'py>(
        a: PyReadonlyArray2<'py, f32>,
        y: PyReadonlyArray1<'py, f32>,
        lambda: f64,
    ) -> Answer<'py> {
        answer(
            a.py(),
            ndarray_tikhonov::tikhonov_solve(&a.as_array(), &y.as_array(), lambda)
                .map(|x| x.mapv(f64::from).into_dyn()),
        )
    }

    /// `count` multiply-adds, and then one reading of `bytes`.
    #[pyfunction]
    fn least_work(count: usize, bytes: PyReadonlyArray1<'_, u8>) -> PyResult<()> {
        limits::multiply_adds(count);
        limits::read(bytes.as_slice()?);
        Ok(())
    }

    /// The real and the imaginary part of each entry in turn.
    #[pyfunction]
    fn complex_solve<'py>(
        a: PyReadonlyArray2<'py, Complex64>,
        y: PyReadonlyArray1<'py, Complex64>,
        lambda: f64,
    ) -> Answer<'py> {
        let x = ndarray_tikhonov::tikhonov_solve(&a.as_array(), &y.as_array(), lambda);
        answer(a.py(), x.map(|x| parts(&x)))
    }

    #[pyfunction]
    fn tikhonov_auto<'py>(a: Matrix<'py>, y: Targets<'py>) -> Answer<'py> {
        answer(a.py(), ndarray_tikhonov::tikhonov_auto(&a.as_array(), &y.as_array()).map(Solution::into_x))
    }

    #[pyfunction]
    fn restore<'py>(
        kernel: Matrix<'py>,
        y: Matrix<'py>,
        is_periodic: bool,
        is_smooth: bool,
        is_projected: bool,
    ) -> Answer<'py> {
        answer(
            y.py(),
            defaults::restore(kernel.as_array(), y.as_array(), is_periodic, is_smooth, is_projected)
                .map(Array1::into_dyn),
        )
    }

    #[pyfunction]
    fn predict<'py>(
        family: &str,
        a: Matrix<'py>,
        y: PyReadonlyArray1<'py, f64>,
        new: Matrix<'py>,
        lambda: Option<f64>,
    ) -> Answer<'py> {
        answer(a.py(), defaults::predict(family, a.as_array(), y.as_array(), new.as_array(), lambda))
    }

    #[pyfunction]
    fn select_by_gcv<'py>(a: Matrix<'py>, y: Targets<'py>) -> Answer<'py> {
        let path = LambdaPath::new(&LeastSquares::new(a.as_array()), &y.as_array());
        let best = path.and_then(|path| path.select(Criterion::gcv()));
        answer(a.py(), best.map(|best| numpy::ndarray::arr0(best.lambda()).into_dyn()))
    }

    #[pyfunction]
    fn nonnegative<'py>(a: Matrix<'py>, y: Targets<'py>, lambda: f64) -> Answer<'py> {
        nonnegative_on(a.as_array().into(), y, lambda, None)
    }

    #[pyfunction]
    fn nonnegative_kronecker<'py>(
        a: Matrix<'py>,
        b: Matrix<'py>,
        y: Targets<'py>,
        lambda: f64,
    ) -> Answer<'py> {
        nonnegative_on((&Kronecker::new(a.as_array(), b.as_array())).into(), y, lambda, None)
    }

    #[pyfunction]
    fn nonnegative_sparse<'py>(
        a: &Sparse,
        y: Targets<'py>,
        lambda: f64,
        tolerance: Option<f64>,
    ) -> Answer<'py> {
        nonnegative_on((&a.0).into(), y, lambda, tolerance)
    }

    #[pyfunction]
    fn nonnegative_image<'py>(
        kernel: Matrix<'py>,
        side: usize,
        y: Targets<'py>,
        lambda: f64,
        tolerance: Option<f64>,
    ) -> Answer<'py> {
        nonnegative_on((&periodic(kernel, side)?).into(), y, lambda, tolerance)
    }

    /// With automatic λ. The penalty is ‖x‖², or that of the kernel `rough`.
    #[pyfunction]
    fn deblur<'py>(
        kernel: Matrix<'py>,
        rough: Option<Matrix<'py>>,
        side: usize,
        y: Targets<'py>,
    ) -> Answer<'py> {
        let (blur, rough) = (periodic(kernel, side)?, rough.map(|rough| periodic(rough, side)).transpose()?);
        let problem =
            LeastSquares::new(&blur).penalty(rough.as_ref().map_or(Penalty::identity(), Penalty::norm_of));
        answer(y.py(), problem.solve_tuned(&y.as_array(), Criterion::default()).map(Solution::into_x))
    }

    #[pyfunction]
    fn ridge<'py>(a: Matrix<'py>, y: Targets<'py>, lambda: f64) -> Answer<'py> {
        answer(
            a.py(),
            Ridge::new(lambda).fit(a.as_array(), &y.as_array()).map(|fit| fit.coefficients().clone()),
        )
    }

    #[pyfunction]
    fn ridge_without_statistics<'py>(a: Matrix<'py>, y: Targets<'py>, lambda: f64) -> Answer<'py> {
        let fit = Ridge::new(lambda).statistics(false).fit(a.as_array(), &y.as_array());
        answer(a.py(), fit.map(|fit| fit.coefficients().clone()))
    }

    #[pyfunction]
    fn tuned_ridge<'py>(a: Matrix<'py>, y: Targets<'py>) -> Answer<'py> {
        let fit = Ridge::tuned(Criterion::leave_one_out()).per_target(true).fit(a.as_array(), &y.as_array());
        answer(a.py(), fit.map(|fit| fit.coefficients().clone()))
    }

    /// The `penalty` is "identity", the same with a "free" first column, or "smooth".
    #[pyfunction]
    fn wide_ridge<'py>(a: Matrix<'py>, y: Targets<'py>, penalty: &str, statistics: bool) -> Answer<'py> {
        let diagonal = Array1::from_shape_fn(a.as_array().ncols(), |j| f64::from(j > 0));
        let penalty = match penalty {
            "free" => Penalty::diagonal(&diagonal),
            "smooth" => Penalty::difference(2),
            _ => Penalty::identity(),
        };
        let model = Ridge::tuned(Criterion::leave_one_out()).per_target(true).penalty(penalty);
        let fit = model.statistics(statistics).fit(a.as_array(), &y.as_array());
        let owner =
            Bound::new(a.py(), Fitted(fit.map_err(|error| PyValueError::new_err(error.to_string()))?))?;
        // SAFETY: the array keeps its owner alive, and a frozen class never changes.
        Ok(unsafe { PyArrayDyn::borrow_from_array(owner.get().0.coefficients(), owner.clone().into_any()) })
    }

    /// It lends its coefficients. A Rust caller makes no copy of them, and nor does the peer.
    #[pyclass(frozen)]
    struct Fitted(RidgeFit<f64, IxDyn>);

    /// The fitted values for a smooth of each column.
    #[pyfunction]
    fn additive<'py>(a: Matrix<'py>, y: PyReadonlyArray1<'py, f64>, knots: usize) -> Answer<'py> {
        let model = (0..a.as_array().ncols())
            .fold(Additive::new(Family::Gaussian), |model, j| model.smooth(j).knots(knots));
        let fit = model.fit(a.as_array(), &y.as_array());
        answer(a.py(), fit.and_then(|fit| Ok(fit.predict(a.as_array())?.into_dyn())))
    }

    /// The fitted means of a Gamma model, with a smooth of each of the first so many columns and a factor for each other.
    #[pyfunction]
    fn gamma_additive<'py>(a: Matrix<'py>, y: PyReadonlyArray1<'py, f64>, smooths: usize) -> Answer<'py> {
        let term = |model: Additive<'py, f64>, j| {
            if j < smooths { model.smooth(j).knots(10) } else { model.factor(j) }
        };
        let fit = (0..a.as_array().ncols())
            .fold(Additive::new(Family::Gamma), term)
            .fit(a.as_array(), &y.as_array());
        answer(a.py(), fit.and_then(|fit| Ok(fit.predict(a.as_array())?.into_dyn())))
    }

    /// The variances of random intercepts for the first so many columns, beside a slope for each other column.
    #[pyfunction]
    fn mixed<'py>(
        a: Matrix<'py>,
        y: PyReadonlyArray1<'py, f64>,
        factors: usize,
        is_binomial: bool,
    ) -> Answer<'py> {
        let model = Additive::new(if is_binomial { Family::Binomial } else { Family::Gaussian });
        let model = (0..a.as_array().ncols())
            .fold(model, |model, j| if j < factors { model.random(j) } else { model.linear(j) });
        let fit = model.fit(a.as_array(), &y.as_array());
        answer(a.py(), fit.and_then(|fit| Ok(fit.random_variances()?.into_dyn())))
    }

    /// The coefficients for groups of columns between these `edges`, with a λ for each group and target.
    #[pyfunction]
    fn grouped_ridge<'py>(a: Matrix<'py>, y: Targets<'py>, edges: Vec<usize>) -> Answer<'py> {
        let terms: Vec<_> = edges.windows(2).map(|ends| Penalty::identity().on(ends[0]..ends[1])).collect();
        let model = Ridge::tuned(Criterion::reml()).penalties(&terms).per_target(true).intercept(false);
        answer(a.py(), model.fit(a.as_array(), &y.as_array()).map(|fit| fit.coefficients().clone()))
    }

    #[pyfunction]
    fn multinomial<'py>(a: Matrix<'py>, labels: PyReadonlyArray1<'py, usize>) -> Answer<'py> {
        softmax(a.as_array().into(), labels)
    }

    #[pyfunction]
    fn sparse_multinomial<'py>(a: &Sparse, labels: PyReadonlyArray1<'py, usize>) -> Answer<'py> {
        softmax((&a.0).into(), labels)
    }

    /// The slopes, and last θ.
    #[pyfunction]
    fn negative_binomial<'py>(a: Matrix<'py>, y: PyReadonlyArray1<'py, f64>) -> Answer<'py> {
        let fit = Glm::new(Family::NegativeBinomial, 0.0).fit(a.as_array(), &y.as_array());
        answer(
            a.py(),
            fit.map(|fit| {
                Array1::from_iter(fit.coefficients().iter().copied().chain(fit.theta())).into_dyn()
            }),
        )
    }

    #[pyfunction]
    fn newton_cg<'py>(objective: Bound<'py, PyAny>, start: PyReadonlyArray1<'py, f64>) -> Answer<'py> {
        let minimum =
            NewtonCg::new(0.0).max_iterations(5_000).minimize(&InPython(objective), &start.as_array());
        answer(start.py(), minimum.map(|minimum| minimum.into_x().into_dyn()))
    }

    #[pyfunction]
    fn glm<'py>(family: &str, a: Matrix<'py>, y: PyReadonlyArray1<'py, f64>, lambda: f64) -> Answer<'py> {
        let family = match family {
            "poisson" => Family::Poisson,
            "gamma" => Family::Gamma,
            "tweedie" => Family::Tweedie,
            _ => Family::Binomial,
        };
        let fit = Glm::new(family, lambda).fit(a.as_array(), &y.as_array());
        answer(a.py(), fit.map(|fit| fit.coefficients().clone().into_dyn()))
    }

    /// One Rust library on its own copy of the data. Calls are repeated here, where Python costs them nothing.
    #[pyclass(unsendable)]
    struct Library(rivals::Fit);

    #[pymethods]
    impl Library {
        #[new]
        fn new(name: &str, a: Matrix<'_>, y: PyReadonlyArray1<'_, f64>, lambda: f64, setting: usize) -> Self {
            Self(rivals::prepare(name, a.as_array().to_owned(), y.as_array().to_owned(), lambda, setting))
        }

        fn fit<'py>(&self, py: Python<'py>, repeats: usize) -> Answer<'py> {
            (1..repeats).for_each(|_| drop(std::hint::black_box(self.0())));
            answer(py, Ok(self.0().into_dyn()))
        }
    }

    /// As [`Sparse`]. Its answers hold the real and the imaginary part of each entry in turn.
    #[pyclass]
    struct ComplexSparse(CsMat<Complex64>);

    #[pymethods]
    impl ComplexSparse {
        #[new]
        fn new(
            shape: (usize, usize),
            starts: Vec<usize>,
            indices: Vec<usize>,
            values: PyReadonlyArray1<'_, Complex64>,
        ) -> Self {
            Self(CsMat::new(shape, starts, indices, values.as_array().to_vec()))
        }

        fn shifted<'py>(&self, y: PyReadonlyArray1<'py, Complex64>, lambda: f64) -> Answer<'py> {
            let solution = Shifted::new(&self.0).solve(&y.as_array(), lambda);
            answer(y.py(), solution.map(|solution| parts(solution.x())))
        }
    }

    /// A copy of SciPy's matrix, made before the timing.
    #[pyclass]
    struct Sparse(CsMat<f64>);

    #[pymethods]
    impl Sparse {
        #[new]
        fn new(shape: (usize, usize), starts: Vec<usize>, indices: Vec<usize>, values: Vec<f64>) -> Self {
            Self(CsMat::new(shape, starts, indices, values))
        }

        fn shifted<'py>(&self, y: Targets<'py>, lambda: f64) -> Answer<'py> {
            answer(y.py(), Shifted::new(&self.0).solve(&y.as_array(), lambda).map(Solution::into_x))
        }

        fn lsmr<'py>(&self, y: Targets<'py>, lambda: f64, tolerance: f64) -> Answer<'py> {
            let solution =
                Lsmr::new().tolerance(tolerance).solve(&LeastSquares::new(&self.0), &y.as_array(), lambda);
            answer(y.py(), solution.map(Solution::into_x))
        }

        /// The coefficients of `Ridge`, or of logistic regression.
        fn model<'py>(
            &self,
            y: PyReadonlyArray1<'py, f64>,
            is_logistic: bool,
            lambda: f64,
            tolerance: Option<f64>,
        ) -> Answer<'py> {
            let x = if is_logistic {
                let model = tolerance.into_iter().fold(Glm::new(Family::Binomial, lambda), Glm::tolerance);
                model.fit(&self.0, &y.as_array()).map(|fit| fit.coefficients().clone())
            } else {
                let model = tolerance.into_iter().fold(Ridge::new(lambda), Ridge::tolerance);
                model.fit(&self.0, &y.as_array()).map(|fit| fit.coefficients().clone())
            };
            answer(y.py(), x.map(|x| x.into_dyn()))
        }

        /// The λ of the same models.
        fn tuned(&self, y: PyReadonlyArray1<'_, f64>, is_logistic: bool, rule: &str) -> PyResult<f64> {
            let (y, criterion) =
                (y.as_array(), if rule == "GCV" { Criterion::gcv() } else { Criterion::k_fold(5) });
            let lambda = match is_logistic {
                true => {
                    Glm::tuned(Family::Binomial).criterion(criterion).fit(&self.0, &y).map(|fit| fit.lambda())
                }
                false => Ridge::tuned(criterion).fit(&self.0, &y).map(|fit| fit.lambda()),
            };
            lambda.map_err(|error| PyValueError::new_err(error.to_string()))
        }

        fn image_lambda(&self, y: PyReadonlyArray1<'_, f64>, side: usize) -> Option<f64> {
            let problem = LeastSquares::new(&self.0).penalty(Penalty::grid_difference(1, (side, side)));
            problem.solve_tuned(&y.as_array(), Criterion::default()).ok().map(|solution| solution.lambda())
        }

        /// Tuned, or by `Lsmr` at a given λ.
        fn image<'py>(&self, y: Targets<'py>, side: usize, lambda: Option<f64>) -> Answer<'py> {
            let problem = LeastSquares::new(&self.0).penalty(Penalty::grid_difference(1, (side, side)));
            let solution = match lambda {
                Some(lambda) => Lsmr::new().solve(&problem, &y.as_array(), lambda),
                None => problem.solve_tuned(&y.as_array(), Criterion::default()),
            };
            answer(y.py(), solution.map(Solution::into_x))
        }

        fn smooth<'py>(&self, y: Targets<'py>, lambda: f64) -> Answer<'py> {
            let problem = LeastSquares::new(&self.0).penalty(Penalty::difference(2));
            answer(y.py(), problem.solve(&y.as_array(), lambda).map(Solution::into_x))
        }
    }

    #[pyfunction]
    fn stream<'py>(a: Matrix<'py>, y: Targets<'py>, batch: usize, lambda: f64) -> Answer<'py> {
        let (py, a, y) = (a.py(), a.as_array(), y.as_array());
        let (mut rows, mut batches) = (
            Accumulator::new(a.ncols()),
            a.axis_chunks_iter(Axis(0), batch).zip(y.axis_chunks_iter(Axis(0), batch)),
        );
        let solution = batches.try_for_each(|(a, y)| rows.push(a, &y)).and_then(|()| rows.solve(lambda));
        answer(py, solution.map(Solution::into_x))
    }

    /// Tuned by GCV, unless λ is given.
    #[pyfunction]
    fn smoother<'py>(y: Targets<'py>, lambda: Option<f64>) -> Answer<'py> {
        let fit = lambda.map_or(Smoother::tuned(Criterion::gcv()), Smoother::new).fit(&y.as_array());
        answer(y.py(), fit.map(|fit| fit.into_values()))
    }

    /// The same, with the values at `t`.
    #[pyfunction]
    fn spline<'py>(
        t: PyReadonlyArray1<'py, f64>,
        y: PyReadonlyArray1<'py, f64>,
        lambda: Option<f64>,
    ) -> Answer<'py> {
        let fit =
            lambda.map_or(Spline::tuned(Criterion::gcv()), Spline::new).fit(&t.as_array(), &y.as_array());
        answer(y.py(), fit.and_then(|fit| Ok(fit.predict(&t.as_array())?.into_dyn())))
    }

    #[pyfunction]
    fn whittaker_eilers<'py>(y: PyReadonlyArray1<'py, f64>, lambda: f64) -> Answer<'py> {
        let values = y.as_slice()?;
        let x = ::whittaker_eilers::WhittakerSmoother::new(lambda, 2, values.len(), None, None)
            .and_then(|smoother| smoother.smooth(values));
        answer(y.py(), x.map(|x| Array1::from(x).into_dyn()).map_err(ndarray_tikhonov::Error::other))
    }

    /// The means and the standard deviations at new points, in two rows.
    #[pyfunction]
    fn gaussian_process<'py>(
        a: Matrix<'py>,
        y: PyReadonlyArray1<'py, f64>,
        lambda: f64,
        cross: Matrix<'py>,
        prior: PyReadonlyArray1<'py, f64>,
    ) -> Answer<'py> {
        let (problem, y, cross) = (Shifted::new(a.as_array()), y.as_array(), cross.as_array());
        let both = || {
            let posterior = problem.posterior(&y, lambda)?.with_noise(lambda.sqrt())?;
            let variances = posterior.predictive_variances(cross, &prior.as_array())?;
            Ok(ndarray::stack![Axis(0), posterior.predictive_means(cross)?, variances.sqrt()].into_dyn())
        };
        answer(a.py(), both())
    }

    #[pyfunction]
    fn shifted_solve<'py>(a: Matrix<'py>, y: Targets<'py>, lambda: f64) -> Answer<'py> {
        answer(a.py(), ndarray_tikhonov::shifted_solve(&a.as_array(), &y.as_array(), lambda))
    }
}
