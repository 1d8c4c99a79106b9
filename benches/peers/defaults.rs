//! The calls of `photographs.py` and `tables.py`, with every option that has a default left alone.

use ndarray::{Array1, ArrayD, ArrayView1, ArrayView2};
use ndarray_tikhonov::{
    Convolution, Criterion, Edges, Family, Glm, LeastSquares, Lsmr, Multinomial, Penalty, Result, Ridge,
};

/// The pixels, row by row. If `is_projected`, λ is chosen on a projection and not on the spectrum.
pub fn restore(
    kernel: ArrayView2<f64>,
    y: ArrayView2<f64>,
    is_periodic: bool,
    is_smooth: bool,
    is_projected: bool,
) -> Result<Array1<f64>> {
    let blur =
        Convolution::image(&kernel, y.dim(), if is_periodic { Edges::Periodic } else { Edges::Reflect })?;
    let penalty = if is_smooth { Penalty::grid_difference(1, y.dim()) } else { Penalty::identity() };
    let (problem, y) = (LeastSquares::new(&blur).penalty(penalty), y.flatten());
    let solution = match is_projected {
        true => problem.solve(&y, Lsmr::new().select(&problem, &y, Criterion::default())?.lambda()),
        false => problem.solve_tuned(&y, Criterion::default()),
    };
    Ok(solution?.into_x())
}

/// The means or the probabilities of the `new` rows. Without a `lambda`, the model is tuned.
pub fn predict(
    family: &str,
    a: ArrayView2<f64>,
    y: ArrayView1<f64>,
    new: ArrayView2<f64>,
    lambda: Option<f64>,
) -> Result<ArrayD<f64>> {
    Ok(match family {
        "gaussian" => {
            let model = lambda.map_or(Ridge::tuned(Criterion::default()), Ridge::new);
            model.standardize(true).fit(a, &y)?.predict(new)?.into_dyn()
        }
        "multinomial" => {
            let model = lambda.map_or(Multinomial::tuned(Criterion::default()), Multinomial::new);
            model.standardize(true).fit(a, &y.mapv(|label| label as usize))?.probabilities(new)?.into_dyn()
        }
        _ => {
            let family = if family == "poisson" { Family::Poisson } else { Family::Binomial };
            let model = lambda.map_or(Glm::tuned(family), |lambda| Glm::new(family, lambda));
            model.standardize(true).fit(a, &y)?.predict(new)?.into_dyn()
        }
    })
}
